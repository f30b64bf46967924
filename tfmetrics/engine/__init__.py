"""All metric state: where it lives, and when and how it changes.

The layers above may use only these names, which `make lint` checks.
"""

from tfmetrics.engine.checkpoint import (
    begin_restore,
    begin_restore_beside,
    count_saver,
    state_saver,
)
from tfmetrics.engine.deque import TFDeque, buffer_of
from tfmetrics.engine.display import result_texts, results_as_html, series_shown
from tfmetrics.engine.episode_list import EpisodeList, Episodes
from tfmetrics.engine.group import MetricGroup, Progress
from tfmetrics.engine.handles import (
    BuiltinHandle,
    Metric,
    MetricHandle,
    SubclassHandle,
    builtins_in,
    groups_in,
    handle_of,
    handles_in,
    metrics_in,
    seeds_of,
    step_counter_in,
    values_of,
    with_companions,
)
from tfmetrics.engine.members import Members
from tfmetrics.engine.merge import MetricSnapshot, draining, merged_results, merging
from tfmetrics.engine.reads import results as results_of
from tfmetrics.engine.rollouts import for_each_step
from tfmetrics.engine.stream import SavedStream, Stream
from tfmetrics.engine.summaries import summarise, write_summaries

__all__ = [
    "BuiltinHandle",
    "EpisodeList",
    "Episodes",
    "Members",
    "Metric",
    "MetricGroup",
    "MetricHandle",
    "MetricSnapshot",
    "Progress",
    "SavedStream",
    "Stream",
    "SubclassHandle",
    "TFDeque",
    "begin_restore",
    "begin_restore_beside",
    "buffer_of",
    "builtins_in",
    "count_saver",
    "draining",
    "for_each_step",
    "groups_in",
    "handle_of",
    "handles_in",
    "merged_results",
    "merging",
    "metrics_in",
    "result_texts",
    "results_as_html",
    "results_of",
    "seeds_of",
    "series_shown",
    "state_saver",
    "step_counter_in",
    "summarise",
    "values_of",
    "with_companions",
    "write_summaries",
]
