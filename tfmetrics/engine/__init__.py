"""All metric state: where it lives, and when and how it changes.

The layers above may use only these names, which `make lint` checks.
"""

from tfmetrics.engine.buffers import buffer_of
from tfmetrics.engine.checkpoint import (
    begin_restore,
    begin_restore_beside,
    count_saver,
    state_saver,
)
from tfmetrics.engine.deque import TFDeque
from tfmetrics.engine.display import result_texts, results_as_html, series_shown
from tfmetrics.engine.engine import Engine
from tfmetrics.engine.loops import for_each_step
from tfmetrics.engine.members import (
    Member,
    join,
    member_of,
    members_in,
    metrics_in,
    slot_alone,
    slots_in,
    values_of,
)
from tfmetrics.engine.merge import merged_results
from tfmetrics.engine.shares import draining, merging
from tfmetrics.engine.slot import Slot
from tfmetrics.engine.summaries import summarise, write_summaries
from tfmetrics.engine.tape import Tape

__all__ = [
    "Engine",
    "Member",
    "Slot",
    "TFDeque",
    "Tape",
    "begin_restore",
    "begin_restore_beside",
    "buffer_of",
    "count_saver",
    "draining",
    "for_each_step",
    "join",
    "member_of",
    "members_in",
    "merged_results",
    "merging",
    "metrics_in",
    "result_texts",
    "results_as_html",
    "series_shown",
    "slot_alone",
    "slots_in",
    "state_saver",
    "summarise",
    "values_of",
    "write_summaries",
]
