"""TensorBoard's scalars. Within a file every value counts; a START or a later file is a resume."""

from collections.abc import Sequence

import numpy as np

from tfmetrics_logs.files import printable
from tfmetrics_logs.read import resume
from tfmetrics_logs.read.layouts.rows import with_episodes
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.series import Categorized, Series, elapsed_seconds

_STEP, _TIME, _VALUE, _RECORD = range(4)
_APART = "If these are several runs, give each its own folder."
_Rows = dict[str, np.ndarray]  # For each tag, float64 [N, 4].


def event_series(logs: Sequence[EventLog], category: str) -> Categorized:
    """Returns the series of one folder's event files, in order of step."""
    history: _Rows = {}
    markers: list[resume.Marker] = []
    offset = 0  # The files' records are numbered on from one another.
    # Files are named by the second and by a process id, so their names may not sort by age.
    for log in sorted(logs, key=lambda log: log.began):
        shift = np.array([0, 0, 0, offset])
        later = {t: np.reshape(r, (-1, 4)) + shift for t, r in log.scalars.items()}
        markers += [resume.Marker(offset + record, step - 1) for record, step in log.starts]
        if not log.starts:
            history |= _not_replayed(history, later, log)
            if tag := next((t for t, rows in later.items() if _starts_over(rows[:, _STEP])), None):
                _warn(log, f"takes {tag!r} back to its first steps, and every value counts", _APART)
        elif history and any(step == 0 for _, step in log.starts):
            _warn(log, "marks a start at step 0, so only its values and later ones are kept")
        for tag, rows in later.items():
            history[tag] = np.concatenate([history.get(tag, rows[:0]), rows])
        if log.starts:
            history = {t: kept for t, rows in history.items() if len(kept := _kept(rows, markers))}
        offset += log.record_count
    starts = np.array([rows[:, _TIME].min() for rows in history.values()])
    found = {}
    for tag, rows in history.items():
        order = np.argsort(rows[:, _STEP], kind="stable")
        times = elapsed_seconds(rows[order, _TIME], among=starts)
        found[tag] = Series(rows[order, _VALUE], {"steps": rows[order, _STEP], "time": times})
    return {(category, tag): series for tag, series in with_episodes(found).items()}


def _starts_over(steps: np.ndarray) -> bool:
    """Whether steps fall from late in a run to its start, further than environments lie apart."""
    falls = resume.falls(steps)
    falls = falls[2 * steps[falls - 1] > steps[0] + steps.max()]
    return bool(resume.starts_over(steps[0], steps[falls - 1], steps[falls]).any())


def _kept(rows: np.ndarray, markers: list[resume.Marker]) -> np.ndarray:
    rows = rows[resume.not_abandoned(rows[:, _RECORD], rows[:, _STEP], markers)]
    return rows[resume.latest_per_step(rows[:, _STEP], resume.attempts(rows[:, _RECORD], markers))]


def _not_replayed(history: _Rows, later: _Rows, log: EventLog) -> _Rows:
    """Returns what stays of the tags whose steps a later file without a START goes back over."""
    shared = [(t, history[t][:, _STEP], later[t][:, _STEP]) for t in later if t in history]
    if not (replayed := [(tag, old, new) for tag, old, new in shared if new.min() <= old.max()]):
        return {}
    curves = [(old, new) for _, old, new in shared if old.min() < old.max()]
    kept, doubt = {}, ""
    if any(history[tag][:, _TIME].max() > log.began for tag, _, _ in replayed):
        doubt = "was written beside another file with the same keys. The values of both count"
    elif all(resume.starts_over(old.min(), old.max(), new.min()) for old, new in curves):
        kept = {tag: history[tag][old < new.min()] for tag, old, new in replayed}
        doubt = "starts over. Its values are kept, and earlier ones from its first step on dropped"
    else:
        kept = {t: history[t][(old < new.min()) | (old > new.max())] for t, old, new in replayed}
        if any(old.max() > new.max() for old, new in curves):
            doubt = "goes back and stops early. Earlier values are kept before and after its steps"
        elif not any(old.min() < new.min() <= old.max() for old, new in curves) and (
            again := [tag for tag, old, _ in replayed if old.min() < old.max()]
        ):
            doubt = f"starts {again[0]!r} over while other keys go on, and replaces its values"
    if doubt:
        _warn(log, doubt)
    return kept


def _warn(log: EventLog, doubt: str, remedy: str = "To see one file alone, load it.") -> None:
    printable.warn(f"{log.file.path} {doubt}. {remedy}", stacklevel=2)
