"""Stats from JAX and PyTorch, where those are installed."""

import pytest

import tfmetrics as tfm
from tests.report.helpers import read_jsonl


def from_jax(values, dtype):
    return pytest.importorskip("jax.numpy").asarray(values, dtype)


def from_torch(values, dtype):
    torch = pytest.importorskip("torch")
    return torch.tensor(values, dtype=getattr(torch, dtype), requires_grad="float" in dtype)


@pytest.mark.parametrize("dtype", ["bool", "int32", "bfloat16", "float16", "float32"])
@pytest.mark.parametrize("make", [from_jax, from_torch])
def test_arrays_of_another_library_are_recorded(make, dtype, tmp_path):
    one, some = make(1, dtype), make([[1, 0], [1, 1]], dtype)
    with tfm.StatsReporter("train", [tfm.JsonlWriter(tmp_path / "log")]) as reporter:
        reporter.add_property("array", some)
        reporter.add_stat("x", {"one": one, "some": some, "list": [one, 0]})
        reporter.write_stats(make(7, "int32"))
    fact, report = read_jsonl(tmp_path / "log")
    assert fact["properties"] == {"array": [[1, 0], [1, 1]]}
    assert (report["step"], report["stats"]) == (7, {"x/one": 1, "x/some": 0.75, "x/list": 0.5})


def test_a_value_under_jax_jit_is_refused():
    jax, reporter = pytest.importorskip("jax"), tfm.StatsReporter("train", [])
    with pytest.raises(ValueError, match="must hold real numbers"):
        jax.jit(lambda loss: reporter.add_stat("loss", loss))(1.0)
