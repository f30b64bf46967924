from tests.analysis.logs import SB3
from tfmetrics_logs.cli.main import main


def test_flags_reach_the_figure(tmp_path, capsys):
    flags = ["--keys", "r", "l", "--x", "episodes", "--group", "7", "--separate"]
    assert main(["plot", str(SB3), "--out", str(tmp_path / "run.svg"), *flags]) == 0
    files = [tmp_path / "run-r.svg", tmp_path / "run-l.svg"]
    assert capsys.readouterr().out.splitlines() == list(map(str, files))
    for text in (">Episodes<", ">groups of 7 rows<", ">r<"):
        assert text in files[0].read_text(encoding="utf-8")


def test_an_unknown_key_lists_the_keys_and_writes_nothing(tmp_path, capsys):
    assert main(["plot", str(SB3), "--out", str(tmp_path / "a.png"), "--keys", "nope"]) == 1
    assert "'rollout/ep_rew_mean'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
