"""`ConsoleWriter` as a script shows it. Under pytest, logging is already set up otherwise."""

import subprocess
import sys

from absl import logging

import tfmetrics as tfm
from tests.oracle import feed
from tests.report.helpers import report_of

SCRIPT = """
from absl import logging
import tfmetrics as tfm

with tfm.StatsReporter("train", [tfm.ConsoleWriter()]) as reporter:
    for step, verbosity in enumerate([None, "info", "warning"]):
        if verbosity:
            logging.set_verbosity(verbosity)
        reporter.add_stat("loss", step)
        reporter.write_stats(step)
"""


def test_lines_show_once_unless_the_script_turns_them_off():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert [run.stderr.count(f"\tloss = {step}\n") for step in range(3)] == [1, 1, 0]


def test_control_characters_are_spelled_out(absl_log):
    writer = tfm.ConsoleWriter()
    writer.write(report_of(1, {"\x1b[2Jpérte\u202e": 1}, category="a\x07"))
    writer.write_property("a", "gin\x9b", "one\ntwo\x1b[0m")
    report, fact = absl_log()
    assert report.startswith("a\\x07: step 1")
    assert report.endswith("\n\t\\x1b[2Jpérte\\u202e = 1")
    assert fact == "a: gin\\x9b = one\n\ttwo\\x1b[0m"


def test_also_by_log_metrics_and_in_our_warnings_but_not_in_the_users(absl_log):
    tfm.log_metrics([tfm.EnvironmentSteps(name="a\x1b[2J\nb")], prefix="\x07")
    metrics = tfm.MetricSet([tfm.GroupedMetric(tfm.MaxReturnMetric(), ["a"], name="c\x1b\n")])
    feed(metrics, "FL:1").results()
    logging.warning("mine\x1b")
    values, ours, theirs = absl_log()
    assert values == "\\x07\n\ta\\x1b[2J\\nb = 0"
    assert ours.startswith("c\\x1b\\n leaves out")
    assert theirs == "mine\x1b"
