"""Steps in the RLDS format, as a trajectory."""

from collections.abc import Mapping

import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.nests import as_arrays, is_tensor, leaves, map_arrays
from tfmetrics.runtime import tracing
from tfmetrics.trajectory import StepType, Trajectory

_FIELDS = {"is_first", "is_last", "is_terminal", "observation", "action", "reward", "discount"}
_ALL_STEPS = 2**31 - 1
_NO_STEP_TYPE = -1

_STRAY_STEP = (
    "lacks is_first. In RLDS, a step with is_last must be followed by one with is_first, and a "
    "batch cannot start with the last step of the previous batch's episode. Pass from_rlds "
    "complete episodes, in order and without padding, such as the elements of the dataset of "
    "episodes."
)
_ONLY_ON_LAST = (
    "has an episode's only reward. In RLDS, the step with is_last has no reward, so the return "
    "would be 0. Move the rewards one step earlier first, as with tf.roll(reward, -1, axis=0)."
)


@tf.autograph.experimental.do_not_convert
def from_rlds(steps: Mapping[str, object] | tf.data.Dataset) -> Trajectory:
    """Converts steps in the RLDS format for `update_rollout`. It also works in `Dataset.map`.

    In RLDS, the step with `is_last` holds only the final observation. So the episode ends with the
    step before it, and the reward and other fields of the `is_last` step are ignored. If your
    dataset stores a reward or a success flag there, first move that field one step earlier. An
    episode whose only reward is there, as in Open X-Embodiment, is an error.

    An episode is terminated if `is_terminal` is set, and otherwise truncated. Without that field,
    `discount` decides. An episode that has no `is_last` step is not counted.

    Convert complete episodes, before any shuffling. Padding after an episode is an error, and so is
    a batch that starts with the `is_last` step of the previous batch's episode.

    Args:
        steps: A dict of `[T, ...]` arrays with one episode or several in a row, a `tf.data.Dataset`
            of single steps, or an RLDS episode that has either under "steps". `is_first` and
            `is_last` are required. Fields that RLDS does not define become `policy_info`, where
            `InfoMetric` and `SuccessRateMetric` find them.

    Returns:
        A `Trajectory` of batch shape `[T]`.
    """
    fields, xp = _fields_of(steps), tracing.arrays()
    is_first, is_last = _flags(xp, fields, "is_first"), _flags(xp, fields, "is_last")
    ends = _next(xp, is_last & ~is_first)
    step_type = _step_types(xp, is_first, is_last)
    # A step that follows a last one must be a first. So must a last one that nothing precedes.
    strays = xp.concat([is_last[:1], is_last])[:-1] & ~is_first
    reward = as_arrays(fields.get("reward", ()))
    used = map_arrays(lambda part: _replaced(xp, part, is_last, 0), reward)
    only_rewards = _has_only_reward(xp, reward, is_first, is_last)
    for faulty, fault in (strays, _STRAY_STEP), (only_rewards, _ONLY_ON_LAST):
        if xp is HOST and faulty.any():
            raise ValueError(f"Step {faulty.argmax()} {fault}")
        if xp is not HOST:
            tf.debugging.Assert(~tf.reduce_any(faulty), [f"A step {fault}"])
            step_type = tf.where(faulty, _NO_STEP_TYPE, step_type)  # XLA ignores an assertion.
    trajectory = Trajectory(
        step_type=step_type,
        observation=fields.get("observation", ()),
        action=fields.get("action", ()),
        policy_info={key: value for key, value in fields.items() if key not in _FIELDS},
        next_step_type=_step_types(xp, is_last, ends),
        reward=used,
        discount=_discount(xp, fields, ends, is_last),
    )
    if xp is HOST and is_tensor(fields["is_first"]):
        made = "step_type", "next_step_type", "reward", "discount"
        tensors = {name: tracing.as_tensors(getattr(trajectory, name)) for name in made}
        return trajectory.replace(**tensors)
    return trajectory


def _fields_of(steps: object) -> Mapping[str, object]:
    if isinstance(steps, Mapping) and "is_first" not in steps:
        steps = steps.get("steps", steps)
    if isinstance(steps, tf.data.Dataset):
        if isinstance(steps.element_spec, Mapping) and "steps" in steps.element_spec:
            raise ValueError("steps is a dataset of episodes; use steps.map(tfm.from_rlds).")
        steps = steps.batch(_ALL_STEPS).get_single_element()
    if not (isinstance(steps, Mapping) and {"is_first", "is_last"} <= steps.keys()):
        found = f"the keys {list(steps)}" if isinstance(steps, Mapping) else type(steps).__name__
        raise ValueError(f"steps must be a dict with is_first and is_last, but got {found}.")
    return steps


def _flags(xp: Arrays, fields: Mapping[str, object], name: str) -> Array:
    flags, like = xp.asarray(fields[name]), xp.asarray(fields["is_first"])
    if len(flags.shape) != 1 or not tf.TensorShape(flags.shape).is_compatible_with(like.shape):
        raise ValueError(
            f"{name} must have the shape [T], one flag for each step, but has {flags.shape}. Pass "
            "from_rlds one episode at a time, or several in a row."
        )
    return xp.cast(flags, tf.bool)


def _has_only_reward(xp: Arrays, reward: object, is_first: Array, is_last: Array) -> Array:
    """`[T]` booleans for the last steps that have a reward, in whole episodes with no other."""
    nonzero = tf.zeros_like(is_last)
    for part in leaves(reward):
        each = tf.abs(tf.cast(part, tf.float64)) > 0  # NaN marks a value as invalid.
        nonzero |= tf.reduce_any(each, tf.range(1, tf.rank(each)))
    episode = tf.cumsum(tf.cast(is_first, tf.int32))
    counts = tf.math.unsorted_segment_sum(tf.cast(nonzero, tf.int32), episode, tf.size(episode) + 1)
    return xp.asarray(nonzero & is_last & (episode > 0) & tf.equal(tf.gather(counts, episode), 1))


def _next(xp: Arrays, flags: Array) -> Array:
    """For each step, the flag of the next."""
    return xp.concat([flags, xp.falses(1)])[1:]


def _step_types(xp: Arrays, is_first: Array, is_last: Array) -> Array:
    others = xp.where(is_first, StepType.FIRST, StepType.MID)
    return xp.cast(xp.where(is_last, StepType.LAST, others), tf.int32)


def _replaced(xp: Arrays, values: Array, mask: Array, number: int) -> Array:
    """`[T, ...]` values, with `number` where `mask` is true."""
    values = xp.asarray(values)
    if not tf.TensorShape(values.shape[:1]).is_compatible_with(mask.shape):
        raise ValueError(
            f"reward and discount must have a value for each of the {mask.shape[0]} steps, the "
            f"last included, but one has the shape {values.shape}."
        )
    return xp.where(~mask, values, xp.cast(number, tf.as_dtype(values.dtype)))


def _discount(xp: Arrays, fields: Mapping[str, object], ends: Array, is_last: Array) -> object:
    """As given, but 0 where `is_terminal` shows a termination, and 1 at a truncation."""
    if "is_terminal" not in fields:
        given = as_arrays(fields.get("discount", ()))
        return map_arrays(lambda discount: _replaced(xp, discount, is_last, 1), given)
    is_terminal = _flags(xp, fields, "is_terminal")
    terminates = ends & (_next(xp, is_terminal) | is_terminal)

    def corrected(discount: Array) -> Array:
        return _replaced(xp, _replaced(xp, discount, ends | is_last, 1), terminates, 0)

    given = fields.get("discount", xp.cast(~terminates, tf.float32))
    return map_arrays(corrected, as_arrays(given))
