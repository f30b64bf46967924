"""`ConsoleWriter` as a script shows it. Under pytest, logging is already set up otherwise."""

import math
import subprocess
import sys

from absl import logging

import tfmetrics as tfm
from tests.oracle import feed
from tests.report.helpers import report_of

SCRIPT = """
from absl import logging
import tfmetrics as tfm

with tfm.CallbackManager([], num_steps=5) as loop:
    while loop.begin_iteration():
        loop.end_iteration(7, 2)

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
    assert run.stderr.count("Stopped at step 7: num_steps=5 is reached.\n") == 1


def test_control_characters_are_spelled_out(absl_log):
    writer = tfm.ConsoleWriter()
    writer.write(report_of(1, {"\x1b[2Jpérte\u202e": 1}, category="a\x07"))
    writer.write_property("a", "gin\x9b", "one\ntwo\x1b[0m")
    report, fact = absl_log()
    assert report.startswith("a\\x07: step 1")
    assert report.endswith("\n\t\\x1b[2Jpérte\\u202e = 1")
    assert fact == "a: gin\\x9b = one\n\ttwo\\x1b[0m"


def test_log_metrics_and_our_warnings_escape_control_characters_but_the_users_do_not(absl_log):
    tfm.log_metrics([tfm.EnvironmentSteps(name="a\x1b[2J\nb")], prefix="\x07")
    metrics = tfm.MetricSet([tfm.GroupedMetric(tfm.MaxReturnMetric(), ["a"], name="c\x1b\n")])
    feed(metrics, "FL:1").results()
    logging.warning("mine\x1b")
    values, ours, theirs = absl_log()
    assert values == "\\x07\n\ta\\x1b[2J\\nb = 0"
    assert ours.startswith("c\\x1b\\n leaves out")
    assert theirs == "mine\x1b"


def test_values_share_lines_at_four_digits(absl_log):
    stats = {"eval/a": 2 / 3, "loss": -1.23456e-7, "q/max": math.nan, "eval/b/c": 1e20}
    tfm.ConsoleWriter().write(report_of(1, {**stats, "updates": 1234567, "top": math.inf}))
    assert absl_log()[0].split("\n\t")[1:] == [
        "loss = -1.235e-07, updates = 1234567, top = inf, q/max = nan",
        "eval/ a = 0.6667, b/c = 1e+20",
    ]


def test_only_what_the_first_line_has_is_left_out(absl_log):
    writer, returns = tfm.ConsoleWriter(), tfm.StatsSummary.of([1, 2, 2])
    writer.write(
        report_of(12345, {"EnvironmentSteps": 12345, "AverageReturn": 5 / 3}, returns=returns)
    )
    writer.write(report_of(12346, {"EnvironmentSteps": 12345, "AverageReturn": 3}, returns=returns))
    same, other = absl_log()
    assert same.endswith("mean return 1.667 (std 0.4714) over 3 episodes, training")
    assert other.endswith("training\n\tEnvironmentSteps = 12345, AverageReturn = 3")


def test_many_keys_and_the_reasons_for_absent_ones_are_all_shown(absl_log):
    stats = {f"k{index}": index for index in range(300)}
    tfm.ConsoleWriter().write(report_of(1, stats, absent={"A": "it is cut", "B": "it is cut"}))
    _, values, reasons = absl_log()[0].split("\n\t")
    assert values.split(", ") == [f"{key} = {value}" for key, value in stats.items()]
    assert reasons == "No value for A, B: it is cut."
