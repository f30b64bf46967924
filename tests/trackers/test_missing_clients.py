import sys

import pytest

import tfmetrics as tfm


@pytest.mark.parametrize(
    ("kind", "extra"), [(tfm.WandbWriter, "wandb"), (tfm.MlflowWriter, "mlflow")]
)
def test_the_error_names_the_extra(kind, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=f"`pip install {extra}`"):
        kind()
