"""Empty copies of metrics, so that an evaluation leaves the originals as they are."""

import copy

from tfmetrics.core.arrays import Arrays
from tfmetrics.core.series import Series
from tfmetrics.core.spec import Spec, Value
from tfmetrics.engine import BuiltinHandle, MetricHandle, handle_of, handles_in
from tfmetrics.metrics.builtin import BuiltinMetric
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.runtime.distribute import Replicas


def unused_copies(metrics: object, num_episodes: int) -> MetricSet:
    """Empty copies of the `metrics` that take trajectories, with room for `num_episodes`.

    They belong to this process alone, whatever strategy the originals have. They have no
    `whole_games`, since a recorder gives whole games as plain episodes.
    """
    handles = [handle for handle in handles_in(metrics) if handle.takes_steps]

    def copies(_: int) -> MetricSet:
        return MetricSet([_copy_of(handle, num_episodes) for handle in handles])

    return Replicas(None).each(copies)[0]


def check_windows(metrics: object, num_episodes: int) -> None:
    """Raises if a metric of another library has a window that cannot hold so many episodes."""
    for handle in handles_in(metrics):
        is_foreign = handle.call and not handle.replicas
        held = vars(handle.metric).values() if is_foreign else ()
        size = min((size for each in held for size in _capacities(each)), default=num_episodes)
        if size < num_episodes:
            raise ValueError(
                f"{handle.name} is from another library, and its window holds only {size:.0f} of "
                f"the {num_episodes} episodes. It would keep the last to finish, which are the "
                "long ones. Use the class from tfmetrics, or give it a buffer_size of "
                f"{num_episodes} or more."
            )


def _capacities(window: object) -> list[float]:
    """The maximum length, if it is a deque of Python's or of TF-Agents', which hide theirs."""
    sizes = (getattr(window, name, None) for name in ("maxlen", "_maxlen", "_max_len"))
    return [float(size) for size in sizes if size is not None]


class _BuiltinCopy(BuiltinMetric):
    """Stands in for a built-in metric of any class, with another spec."""

    def __init__(self, original: BuiltinHandle, spec: Spec) -> None:
        self._original = original
        super().__init__(original.name, original.prefix or "", spec)

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        return self._original.series(xp, value)


def _copy_of(original: MetricHandle, num_episodes: int) -> object:
    builtin = original.builtin
    if builtin is None:
        return _emptied(copy.deepcopy(original.metric))
    spec = builtin.state.spec.for_evaluation(num_episodes).with_whole_games(None)
    if builtin is original:
        duplicate: object = _BuiltinCopy(builtin, spec)
    else:
        fresh = BuiltinHandle(original, spec, Replicas(None))
        duplicate = _emptied(copy.deepcopy(original.metric, {id(builtin): fresh}))
    handle_of(duplicate).builtin.know_key_with(builtin)  # type: ignore[union-attr]
    return duplicate


def _emptied(duplicate: object) -> object:
    handle = handle_of(duplicate)
    handle.owner, handle.replicas = None, handle.replicas and Replicas(None)
    handle.reset()
    return duplicate
