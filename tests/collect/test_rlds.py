"""Episodes are made as plain lists, stored as RLDS has them, and scored in plain Python."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm

EPISODES = [([1, 2, 3], True), ([5], False), ([], True), ([0, -4], False), ([7], True)]


def steps_of(rewards, is_terminal):
    """What the last step holds beside its observation is invalid, and so is NaN here."""
    times = np.arange(len(rewards) + 1)
    is_last = times == len(rewards)
    return {
        "is_first": times == 0,
        "is_last": is_last,
        "is_terminal": is_last & is_terminal,
        "observation": {"time": times, "order": np.array([b"go"] * len(times))},
        "action": times % 2,
        "reward": np.array([*rewards, np.nan], np.float32),
        "discount": np.where(is_last, np.nan, 1).astype(np.float32),
        "cost": np.where(is_last, np.nan, 0.5),
    }


def joined(*parts):
    return tf.nest.map_structure(lambda *fields: np.concatenate(fields), *parts)


def cut(steps, *bounds):
    return tf.nest.map_structure(lambda field: field[slice(*bounds)], steps)


STEPS = joined(*(steps_of(*episode) for episode in EPISODES))


def make_metrics():
    kinds = [tfm.EnvironmentSteps, tfm.NumberOfEpisodes, tfm.AverageReturnMetric]
    kinds += [tfm.AverageEpisodeLengthMetric, tfm.TruncationRateMetric]
    return tfm.MetricSet([*(kind() for kind in kinds), tfm.InfoMetric("cost", over="sum")])


def assert_scores(rollouts, episodes=EPISODES):
    metrics, played = make_metrics(), [episode for episode in episodes if episode[0]]
    for rollout in rollouts:
        metrics.update_rollout(rollout)
    lengths = [len(rewards) for rewards, _ in played]
    expected = [sum(lengths), len(played), np.mean([sum(rewards) for rewards, _ in played])]
    expected += [np.mean(lengths), np.mean([not ended for _, ended in played])]
    assert [*map(float, metrics.results().values())] == pytest.approx(
        [*expected, np.mean(lengths) / 2]
    )


def episodes_dataset():
    """As TFDS gives it: each element has a dataset of steps."""
    steps = tf.data.Dataset.from_tensor_slices(STEPS)
    lengths = np.array([len(rewards) + 1 for rewards, _ in EPISODES])
    spans = tf.data.Dataset.from_tensor_slices((lengths.cumsum() - lengths, lengths))
    return spans.map(lambda start, n: {"id": start, "steps": steps.skip(start).take(n)})


def as_numbers(steps):
    flags = {key: steps[key].astype(np.float32) for key in steps if key.startswith("is_")}
    return {**steps, **flags, "observation": ()}


WAYS = {
    "arrays": lambda: [tfm.from_rlds(STEPS)],
    "lists": lambda: [tfm.from_rlds(tf.nest.map_structure(np.ndarray.tolist, STEPS))],
    "tensors": lambda: [tfm.from_rlds(tf.nest.map_structure(tf.constant, STEPS))],
    "one by one": lambda: [tfm.from_rlds(steps_of(*episode)) for episode in EPISODES],
    "no discount": lambda: [tfm.from_rlds({k: v for k, v in STEPS.items() if k != "discount"})],
    "discount of 0": lambda: [tfm.from_rlds({**STEPS, "discount": 0 * STEPS["action"]})],
    "xla": lambda: [tf.function(tfm.from_rlds, jit_compile=True)(as_numbers(STEPS))],
    "batch": lambda: tf.data.Dataset.from_tensor_slices(STEPS).batch(99).map(tfm.from_rlds),
    "episodes": lambda: episodes_dataset().map(tfm.from_rlds),
    "eager episodes": lambda: map(tfm.from_rlds, episodes_dataset()),
    "with nothing": lambda: map(tfm.from_rlds, [cut(STEPS, 0), STEPS]),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_scores_are_those_of_the_episodes(way, absl_log):
    assert_scores(WAYS[way]())
    assert absl_log() == []


def test_without_is_terminal_the_discount_tells():
    steps = {key: value for key, value in STEPS.items() if key != "is_terminal"}
    steps["discount"] = np.where(np.roll(STEPS["is_terminal"], -1), 0, 0.99)
    steps["discount"][4] = 0.99
    assert_scores([tfm.from_rlds(steps)])
    del steps["discount"]
    with pytest.raises(ValueError, match="discount"):
        make_metrics().update_rollout(tfm.from_rlds(steps))


def test_an_episode_without_its_last_step_is_not_scored():
    for following in (EPISODES[2:], EPISODES[3:]):
        steps = joined(cut(steps_of([50, 50], True), 2), *(steps_of(*e) for e in following))
        returns = tfm.AverageReturnMetric()
        returns.update_rollout(tfm.from_rlds(steps))
        assert returns.buffer.ordered.numpy().tolist() == [-4, 7]


@pytest.mark.parametrize("at", range(1, len(STEPS["action"])))
def test_a_cut_gives_the_same_scores_or_is_refused(at):
    parts = map(tfm.from_rlds, [cut(STEPS, at), cut(STEPS, at, None)])
    if STEPS["is_last"][at] and not STEPS["is_first"][at]:
        with pytest.raises(ValueError, match="complete episodes"):
            list(parts)
    else:
        assert_scores(parts)


def test_graphs_refuse_a_missed_end_too():
    with pytest.raises(tf.errors.InvalidArgumentError, match="complete episodes"):
        list(tf.data.Dataset.from_tensor_slices(STEPS).batch(3).map(tfm.from_rlds))
    rows = tf.function(tfm.from_rlds, jit_compile=True)(as_numbers(cut(STEPS, 3, None)))
    with pytest.raises(ValueError, match="not a StepType"):
        make_metrics().update_rollout(rows)


def test_metrics_can_be_updated_inside_the_graph_and_rewards_be_nests():
    spec = {"a": tf.TensorSpec([]), "b": tf.TensorSpec([2])}
    metric, reward = tfm.AverageReturnMultiMetric(spec), STEPS["reward"]
    steps = {**STEPS, "reward": {"a": reward, "b": np.stack([reward, -reward], 1)}}
    tf.function(lambda steps: metric.update_rollout(tfm.from_rlds(steps)))(steps)
    assert np.hstack(tf.nest.flatten(metric.result())).tolist() == [3.5, 3.5, -3.5]


def test_it_agrees_with_gymnasiums_statistics():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1", max_episode_steps=20))
    env.action_space.seed(0)
    episodes = []
    for seed in range(10):
        env.reset(seed=seed)
        rewards, terminated, truncated = [], False, False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            rewards.append(reward)
        episodes.append(steps_of(rewards, terminated))
    returns = tfm.AverageReturnMetric()
    returns.update_rollout(tfm.from_rlds(joined(*episodes)))
    assert returns.buffer.ordered.numpy().tolist() == list(env.return_queue)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"reward": [1]}, r"is_first and is_last, but got the keys \['reward'\]"),
        ([STEPS], "but got list"),
        ({"is_first": True, "is_last": False}, r"shape \[T\]"),
        ({"is_first": [[True]], "is_last": [[False]]}, r"shape \[T\]"),
        ({**STEPS, "is_terminal": [True]}, r"is_terminal must have the shape"),
        ({**STEPS, "reward": STEPS["reward"][:-1]}, "the last included"),
        (joined(STEPS, tf.nest.map_structure(np.zeros_like, STEPS)), "Step 12 .* without padding"),
    ],
)
def test_other_input_is_refused(steps, message):
    with pytest.raises(ValueError, match=message):
        tfm.from_rlds(steps)


def test_an_episode_whose_only_reward_is_on_its_last_step_is_refused():
    steps = joined(steps_of([1, 2], True), steps_of([0, 0], True))
    steps["reward"][[2, 5]] = 9, 1
    with pytest.raises(ValueError, match=r"Step 5 has an episode's only reward.*one step earlier"):
        tfm.from_rlds(steps)
    with pytest.raises(tf.errors.InvalidArgumentError, match="one step earlier"):
        list(tf.data.Dataset.from_tensors(steps).map(tfm.from_rlds))
    rows = tf.function(tfm.from_rlds, jit_compile=True)(as_numbers(steps))
    with pytest.raises(ValueError, match="not a StepType"):
        make_metrics().update_rollout(rows)

    steps = steps_of([0, 0], True) | {"reward": tf.roll([0.0, 0.0, 1.0], -1, axis=0)}
    assert_scores([tfm.from_rlds(steps)], [([0, 1], True)])


def test_a_dataset_of_episodes_is_refused():
    with pytest.raises(ValueError, match=r"steps\.map"):
        tfm.from_rlds(episodes_dataset())
