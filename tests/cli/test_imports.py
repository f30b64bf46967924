import subprocess
import sys

from tests.analysis.logs import SB3

COMMANDS = """
import contextlib, sys
from tfmetrics_logs.cli.main import main

sb3, out = sys.argv[1:]
for words in (["--help"], ["run", "--help"]):
    with contextlib.suppress(SystemExit):
        main(words)
assert not {"matplotlib", "pandas"} & set(sys.modules)
assert main(["summary", f"{sb3}/events.out.tfevents.0"]) == 0
assert main(["plot", f"{sb3}/0.monitor.csv", "--out", out]) == 0
assert main(["watch", sb3, "--once"]) == 0
assert "scipy.stats" not in sys.modules
assert main(["compare", f"a={sb3}", "--resamples", "100"]) == 0
assert not {"gin", "gymnasium", "tensorflow", "tfmetrics"} & set(sys.modules)
"""


def test_only_run_loads_tensorflow(tmp_path):
    command = [sys.executable, "-c", COMMANDS, SB3, tmp_path / "a.png"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
