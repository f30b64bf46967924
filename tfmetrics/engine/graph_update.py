"""One step in a graph, applied to the variables of a group."""

import functools
from collections.abc import Sequence

from tfmetrics.core.accumulators import LANES, Moments, apply
from tfmetrics.core.graph_step import GraphStep
from tfmetrics.core.transitions import Transitions
from tfmetrics.engine.audit import Audit
from tfmetrics.engine.metric_state import Target
from tfmetrics.engine.stream import Stream
from tfmetrics.runtime import tracing


def add_step(
    targets: Sequence[Target], audit: Audit, stream: Stream, replica: int, transitions: Transitions
) -> None:
    """Adds the ops that apply `[B]` transitions to the variables of one replica."""
    update = functools.partial(_update, targets, audit, stream, replica, transitions)
    tracing.apart(update, transitions.step_type, lambda: None)


def _update(
    targets: Sequence[Target], audit: Audit, stream: Stream, replica: int, transitions: Transitions
) -> None:
    xp, counts = tracing.graph_arrays(), audit.in_graphs[replica].variables[0]
    finished, totals = stream.unpacked(replica) if stream.rows else (None, {})
    step = GraphStep(xp, transitions, stream.reader.sources, audit.rule, totals)
    step.audit(counts, audit.reset_stats[replica].variables[0], stream.bit, audit.covered)
    if totals:
        carried_on = stream.packing(step.finished(finished), step.still_open)
        apply([carried_on], stream.states[replica].variables)
    for episode_list in stream.lists:
        episode_list.add_in_graph(xp, step, counts)
    for signal, columns, accumulator, states in targets:
        values, state = step.values_for(signal, columns), states[replica]
        if isinstance(accumulator, Moments) and accumulator.has_lanes:
            fits = (
                isinstance(values.num_envs, int) and state.arrays[LANES].shape[1] == values.num_envs
            )
            values = values._replace(fits_lanes=fits)
        accumulator.add(xp, state.variables, values)
