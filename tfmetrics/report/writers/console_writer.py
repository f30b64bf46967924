"""Reports that stay in the process: as log records for a person to read, and as gauges."""

import collections
import sys
import time
from collections.abc import Iterable, Mapping
from logging import INFO

from absl import flags, logging

from tfmetrics.config import configurable
from tfmetrics.report.summary import Aggregation
from tfmetrics.report.timers import set_gauge
from tfmetrics.report.writers.base import Report
from tfmetrics_logs.files.printable import printable


@configurable
class ConsoleWriter:
    """Logs each report and property as an absl INFO record.

    If the program has not set absl's verbosity, the same lines are printed to standard error;
    `absl.logging.set_verbosity("warning")` hides them. Control characters are escaped.

    The first line of a report has the mean and deviation of the returns that the reporter's
    `AverageReturnMetric` covers. That also sets the gauge `<category>.mean_return`. The speed is
    shown from the second report on.

    The values follow on one line, at four digits or as whole numbers. Keys that share a prefix,
    such as `eval/`, get a line of their own. `EnvironmentSteps` and `AverageReturn` are not
    repeated if the first line has their values. With many seeds, a value is their mean, and `+/-`
    gives their standard deviation unless it is 0. The last lines say why any metric is absent.
    """

    def __init__(self) -> None:
        self._start_time = time.time()
        self._previous: dict[str, Report] = {}

    def write(self, report: Report) -> None:
        headline = [
            f"step {report.step}",
            f"{report.time - self._start_time:.1f} s elapsed",
            self._describe_speed(report),
            _describe_returns(report),
            "training" if report.is_training else "not training",
        ]
        lines = [f"{report.category}: {', '.join(filter(None, headline))}"]
        lines += _lines_of(_values_shown(report))
        for reason in dict.fromkeys(report.absent.values()):
            names = ", ".join(name for name, why in report.absent.items() if why == reason)
            lines.append(f"No value for {names}: {reason}.")
        show(lines)
        self._previous[report.category] = report
        if report.returns and report.returns.num:
            set_gauge(_gauge_name(report.category, "mean_return"), report.returns.mean)

    def write_property(self, category: str, key: str, value: object) -> None:
        show(f"{category}: {key} = {value}".splitlines())

    def close(self) -> None:
        """Does nothing, since absl owns the log."""

    def _describe_speed(self, report: Report) -> str | None:
        # A resumed run does not start at step 0, so its first report has no known speed.
        previous = self._previous.get(report.category)
        if previous is None or report.time <= previous.time or report.step < previous.step:
            return None
        return f"{_rounded((report.step - previous.step) / (report.time - previous.time))} steps/s"


@configurable
class GaugeWriter:
    """Copies each report into the gauges of `get_timer_tree`.

    Each key sets `<category>.<key>.mean` and `.sum`, and also `.max` or `.min` if its aggregation
    is `MAX` or `MIN`. Slashes become dots, and spaces are removed.
    """

    def __init__(self) -> None:
        pass  # gin can register only a class that has a constructor.

    def write(self, report: Report) -> None:
        for key, summary in report.stats.items():
            set_gauge(_gauge_name(report.category, key, "mean"), summary.mean)
            set_gauge(_gauge_name(report.category, key, "sum"), summary.sum)
            if summary.aggregation in (Aggregation.MAX, Aggregation.MIN):
                extreme = summary.aggregation.name.lower()
                set_gauge(_gauge_name(report.category, key, extreme), summary.value)

    def close(self) -> None:
        """Does nothing: the gauges outlive the writer."""


def show(lines: Iterable[str]) -> None:
    """Logs them as one record, or prints them if the program has not set absl's verbosity."""
    text = "\n\t".join(map(printable, lines))
    is_enabled = logging.get_absl_logger().isEnabledFor(INFO)
    if is_enabled or not flags.FLAGS["verbosity"].using_default_value:
        logging.info("%s", text)
    else:
        print(text, file=sys.stderr)


def _describe_returns(report: Report) -> str | None:
    returns = report.returns
    if returns is None:
        return None
    if not returns.num:
        return "no episode has finished"
    episodes = "1 episode" if returns.num == 1 else f"{returns.num} episodes"
    if seeds := _num_seeds(report):
        episodes += f" of {seeds} seeds"
    return f"mean return {_rounded(returns.mean)} (std {_rounded(returns.std)}) over {episodes}"


def _num_seeds(report: Report) -> int:
    return next((len(seeds) for s in report.stats.values() if (seeds := s.seeds) is not None), 0)


def _values_shown(report: Report) -> dict[str, str]:
    """The text of each value that the first line does not have."""
    texts = {key: _rounded(summary.value) for key, summary in report.stats.items()}
    for key, spread in report.spreads().items():
        texts[key] += f" +/- {_rounded(spread)}" if spread else ""
    in_headline = {"EnvironmentSteps": str(report.step)}
    if report.returns and report.returns.num:
        in_headline["AverageReturn"] = _rounded(report.returns.mean)
    return {key: text for key, text in texts.items() if text != in_headline.get(key)}


def _lines_of(texts: Mapping[str, str]) -> list[str]:
    """A line for each prefix that several keys share, after one for all other keys."""
    prefixes = {key: key[: key.find("/") + 1] for key in texts}
    counts = collections.Counter(prefixes.values())
    groups: dict[str, list[str]] = {"": []}
    for key in sorted(texts, key=lambda key: bool(prefixes[key])):  # Plain keys come first.
        prefix = prefixes[key] if counts[prefixes[key]] > 1 else ""
        groups.setdefault(prefix, []).append(f"{key.removeprefix(prefix)} = {texts[key]}")
    return [
        (f"{prefix} " if prefix else "") + ", ".join(values)
        for prefix, values in groups.items()
        if values
    ]


def _rounded(value: float) -> str:
    """Four digits, but a count keeps all of its own."""
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def _gauge_name(*parts: str) -> str:
    """Joins the parts with dots, turning slashes to dots and removing spaces."""
    return ".".join(parts).replace("/", ".").replace(" ", "")
