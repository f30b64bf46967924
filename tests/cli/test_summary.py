import json
import sys

import pandas as pd
import pytest

from tests.analysis.logs import SB3, report, write
from tfmetrics_logs.cli.main import main


def test_json_agrees_with_pandas(capsys):
    assert main(["summary", str(SB3 / "progress.csv"), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    table = pd.read_csv(SB3 / "progress.csv")
    assert list(summary) == list(table)
    for key, column in table.items():
        expected = {name: column.agg(name) for name in ("count", "mean", "min", "max")}
        expected |= {"std": column.std(ddof=0), "last": column.iloc[-1], "nan": 0, "inf": 0}
        assert summary[key] == pytest.approx(expected)


def test_table_strict_json_and_warnings(tmp_path, capsys):
    log = write(tmp_path / "log", report(1, a=1, **{"\x1b[2J": 2}) + report(2, a="NaN") + '{"fo')
    assert main(["summary", str(log)]) == 0
    out, err = capsys.readouterr()
    assert [line.split() for line in out.splitlines()] == [
        ["count", "mean", "std", "min", "max", "last", "nan", "inf"],
        ["a", "1", "1", "0", "1", "1", "NaN", "1", "0"],
        ["\\x1b[2J", "1", "2", "0", "2", "2", "2", "0", "0"],
    ]
    assert [line.split()[0] for line in err.splitlines()] == ["warning:"]
    main(["summary", str(log), "--json"])
    assert json.loads(capsys.readouterr().out)["a"]["last"] == "NaN"


def test_a_missing_file_is_named_in_the_error(tmp_path, capsys):
    assert main(["summary", str(tmp_path / "absent.csv")]) == 1
    assert "absent.csv" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    ["summary a", "plot a --out a.png", "compare a=b", "watch a", "ls a", "report a --out a.html"],
)
def test_without_the_extra_it_says_what_to_install(command, monkeypatch, capsys):
    for name in ("analysis", "compare.api", "compare.figures"):  # The imports that lead to SciPy.
        monkeypatch.delattr(f"tfmetrics_logs.{name}")
        monkeypatch.delitem(sys.modules, f"tfmetrics_logs.{name}")
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert main(command.split()) == 1
    assert "scipy. Install tfmetrics with its [analysis] extra" in capsys.readouterr().err
