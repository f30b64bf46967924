"""All metric state: where it lives, and when and how it changes.

The layers above may use only these names, which `make lint` checks.
"""

from tfmetrics.engine.checkpoint import begin_restore_beside, count_saver, state_saver
from tfmetrics.engine.deque import TFDeque, buffer_of
from tfmetrics.engine.display import result_texts, results_as_html, series_shown
from tfmetrics.engine.episode_list import EpisodeList, Episodes
from tfmetrics.engine.group import MetricGroup
from tfmetrics.engine.group_state import Progress
from tfmetrics.engine.handles import (
    BuiltinHandle,
    MetricHandle,
    SubclassHandle,
    builtins_in,
    groups_in,
    handle_of,
    handles_in,
    join,
    metrics_in,
    seeds_of,
    step_counter_in,
    values_of,
    with_companions,
)
from tfmetrics.engine.merge import MetricSnapshot, draining, merged_results, merging
from tfmetrics.engine.rollouts import for_each_step
from tfmetrics.engine.seeds import split_into_seeds
from tfmetrics.engine.stream import Stream
from tfmetrics.engine.summaries import summarise, write_summaries

__all__ = [
    "BuiltinHandle",
    "EpisodeList",
    "Episodes",
    "MetricGroup",
    "MetricHandle",
    "MetricSnapshot",
    "Progress",
    "Stream",
    "SubclassHandle",
    "TFDeque",
    "begin_restore_beside",
    "buffer_of",
    "builtins_in",
    "count_saver",
    "draining",
    "for_each_step",
    "groups_in",
    "handle_of",
    "handles_in",
    "join",
    "merged_results",
    "merging",
    "metrics_in",
    "result_texts",
    "results_as_html",
    "seeds_of",
    "series_shown",
    "split_into_seeds",
    "state_saver",
    "step_counter_in",
    "summarise",
    "values_of",
    "with_companions",
    "write_summaries",
]
