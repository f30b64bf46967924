import csv
import functools
import gc
import time

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm

AUTORESETS = ["same_step", "next_step"]
NUM_STEPS, NUM_ENVS = 12, 3


def totals():
    kinds = (tfm.AverageReturnMetric, tfm.AverageEpisodeLengthMetric)
    counters = [tfm.EnvironmentSteps(), tfm.NumberOfEpisodes()]
    return tfm.MetricSet([*counters, *(kind(buffer_size=None) for kind in kinds)])


def whole_games():
    return tfm.MetricSet([tfm.AverageReturnMetric()], whole_games=True)


def results(metrics):
    return [result.numpy().item() for result in metrics.results().values()]


def stream(seed, autoreset, has_dead):
    """`[T, B]` reward, terminated, truncated and alive. A row that only resets is never done."""
    rng = np.random.default_rng(seed)
    shape = NUM_STEPS, NUM_ENVS
    reward = rng.integers(1, 9, shape).astype(np.float32)
    terminated, truncated = rng.random((2, *shape)) < 0.2
    alive = rng.random(shape) < (0.7 if has_dead else 1)
    for t in range(1, NUM_STEPS if autoreset == "next_step" else 0):
        resets = (terminated | truncated)[t - 1] & alive[t - 1]
        reward[t, resets] = terminated[t, resets] = truncated[t, resets] = 0
    return reward, terminated, truncated, alive


def by_hand(autoreset, reward, terminated, truncated, alive):
    steps, episodes = 0, []
    for env in range(NUM_ENVS):
        rewards, only_resets = [], False
        for t in range(NUM_STEPS):
            if only_resets or not alive[t, env]:
                only_resets = False
                continue
            steps += 1
            rewards.append(reward[t, env])
            if terminated[t, env] or truncated[t, env]:
                episodes.append(rewards)
                rewards, only_resets = [], autoreset == "next_step"
    means = [np.mean(list(map(fold, episodes))) if episodes else 0 for fold in (sum, len)]
    return pytest.approx([steps, len(episodes), *means])


def in_steps(recorder, *blocks):
    for t in range(len(blocks[0])):
        reward, terminated, truncated, *alive = (block[t] for block in blocks)
        recorder.step(reward, terminated, truncated, None, *alive)


def in_a_rollout(recorder, reward, terminated, truncated, alive=None):
    recorder.rollout(reward, terminated, truncated, alive=alive)


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    st.integers(0, 999), st.sampled_from(AUTORESETS), st.booleans(), st.integers(1, NUM_STEPS - 1)
)
def test_steps_and_rollouts_agree_with_plain_python(seed, autoreset, has_dead, cut):
    data = stream(seed, autoreset, has_dead)
    blocks = data if has_dead else data[:3]
    seen = []
    for first, second in [(in_steps, in_steps), (in_a_rollout, in_steps), (in_steps, in_a_rollout)]:
        metrics, rows = totals(), []
        recorder = tfm.Recorder([metrics, rows.append], autoreset)
        first(recorder, *(block[:cut] for block in blocks))
        second(recorder, *(block[cut:] for block in blocks))
        assert results(metrics) == by_hand(autoreset, *data)
        seen.append([(row.step_type.tolist(), row.next_step_type.tolist()) for row in rows])
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize("autoreset", AUTORESETS)
@pytest.mark.parametrize("has_dead", [False, True])
@pytest.mark.parametrize("jit_compile", [False, True])
def test_graphs_take_turns_with_eager_steps(autoreset, has_dead, jit_compile):
    data = stream(1, autoreset, has_dead)
    blocks = data if has_dead else data[:3]
    metrics = totals()
    recorder = tfm.Recorder(metrics, autoreset)

    @tf.function(jit_compile=jit_compile)
    def loop(*blocks):
        for t in tf.range(3):
            reward, terminated, truncated, *alive = [block[t] for block in blocks]
            recorder.step(reward, tf.cast(terminated, tf.float32), truncated, None, *alive)

    rollout = tf.function(lambda *blocks: in_a_rollout(recorder, *blocks), jit_compile=jit_compile)
    eager = functools.partial(in_steps, recorder)
    for start, feed in zip(range(0, 12, 3), [eager, loop, rollout, eager], strict=True):
        feed(*(block[start : start + 3] for block in blocks))
    assert results(metrics) == by_hand(autoreset, *data)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_each_replica_has_its_own_reset_rows(wrap):
    strategy = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])
    with strategy.scope():
        metrics = totals()
    recorder = tfm.Recorder(metrics, "next_step")

    def step(ends):
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        recorder.step(tf.zeros(1), tf.reshape(ends & (replica == 0), [1]))

    run = wrap(lambda ends: strategy.run(step, (ends,)))
    for ends in (True, False, False):
        run(tf.constant(ends))
    assert results(metrics) == [5, 1, 0, 1]


@pytest.mark.parametrize("autoreset", AUTORESETS)
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_partial_batches_in_any_order(autoreset, wrap):
    data = stream(2, autoreset, has_dead=True)
    metrics, costs = totals(), tfm.InfoMetric("cost", buffer_size=None)
    step = wrap(tfm.Recorder([metrics, costs], autoreset, NUM_ENVS).step)
    rng, times = np.random.default_rng(0), np.zeros(NUM_ENVS, int)
    while (unfinished := np.flatnonzero(times < NUM_STEPS)).size:
        ids = rng.permutation(unfinished)[:2]
        reward, terminated, truncated, alive = (block[times[ids], ids] for block in data)
        step(reward, terminated, truncated, {"cost": 2 * reward}, alive, ids)
        times[ids] += 1
    assert results(metrics) == by_hand(autoreset, *data)
    assert costs.result().numpy() == pytest.approx(2 * results(metrics)[2])


def test_dead_agents_padded_with_done_flags():
    metrics, times = totals(), np.arange(1, 6)[:, None]
    deaths = np.array([1, 5])
    tfm.Recorder(metrics, "same_step").rollout(
        np.ones((5, 2)), times >= deaths, alive=times <= deaths
    )
    assert results(metrics) == [6, 2, 3, 3]


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_reset_drops_the_episode_even_if_a_dead_row_follows(wrap):
    metrics = totals()
    recorder = tfm.Recorder(metrics, "same_step")
    recorder.step([100, 1], [0, 0])
    wrap(recorder.reset)(np.array([True, False]))
    recorder.step([0, 1], [0, 0], alive=[0, 1])
    recorder.step([3, 1], [1, 1])
    assert results(metrics) == [5, 2, 3, 2]


def test_one_environment_needs_no_batch_axis():
    metric = tfm.GroupedMetric(tfm.InfoMetric("cost"), ["a", "b"], by="task")
    recorder = tfm.Recorder(metric, "same_step")
    for task, cost in [("b", 2), ("a", 5)]:
        recorder.reset(info={"task": task})
        recorder.step(1.0, False, info={"cost": cost})
        recorder.step(1.0, True, False, {"cost": cost})
    assert metric.result() == {"a": 10, "b": 4, "macro": 7}


def test_truncation_components_and_tensors():
    metrics = tfm.MetricSet([tfm.TruncationRateMetric(), tfm.AverageReturnMetric()])
    recorder = tfm.Recorder(metrics, "same_step")
    recorder.step(tf.ones((4, 2)), tf.constant([1, 1, 0, 0]), [1.0, 0, 1, 1], alive=[1, 1, 1, 0])
    assert results(metrics) == pytest.approx([1 / 3, 2])


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_rollout_carries_info_and_observations(wrap):
    distance = tfm.EpisodeSumMetric(
        lambda rows: rows.policy_info["next_observation"] * tf.cast(rows.is_last(), tf.float32)
    )
    metrics = tfm.MetricSet([tfm.InfoMetric("a/b", over="max"), distance])
    after = np.float32([[1], [7], [2]])
    info = {"a": {"b": np.array([[3], [9], [4]]), "_b": np.array([[True], [False], [True]])}}
    rollout = wrap(tfm.Recorder(metrics, "same_step").rollout)
    rollout(np.ones((3, 1)), np.array([[0], [1], [0]]), info=info, next_observation=after)
    assert results(metrics) == [3, 7]


def in_a_graph(feed, jit_compile=False):
    return lambda recorder, *blocks: tf.function(
        functools.partial(feed, recorder), jit_compile=jit_compile
    )(*blocks)


def in_traced_steps(recorder, *blocks):
    step = tf.function(lambda *rows: in_steps(recorder, *rows))
    for t in range(len(blocks[0])):
        step(*(tf.constant(block[t : t + 1]) for block in blocks))


ways = pytest.mark.parametrize(
    "feed", [in_steps, in_a_rollout, in_traced_steps, in_a_graph(in_a_rollout, True)]
)


def sticky():
    """Two environments whose done flags stay true, from their steps 2 and 4 on."""
    done = np.arange(1, 7)[:, None] >= [2, 4]
    return np.ones((6, 2)), done, np.zeros_like(done)


@ways
def test_under_never_nothing_counts_until_a_reset(feed, absl_log):
    metrics = totals()
    recorder = tfm.Recorder(metrics, "never")
    for _ in range(2):
        feed(recorder, *sticky())
    assert results(metrics) == [6, 2, 3, 3]
    recorder.reset([True, False])
    feed(recorder, *sticky())
    assert results(metrics) == pytest.approx([8, 3, 8 / 3, 8 / 3])
    assert absl_log() == []


@ways
@pytest.mark.parametrize("autoreset", ["disabled", "next_step"])
def test_rows_that_do_not_fit_the_mode_are_refused(feed, autoreset):
    metrics = totals()
    is_eager = feed in (in_steps, in_a_rollout)
    with pytest.raises(ValueError, match='autoreset="never"' if is_eager else "autoreset mode"):
        feed(tfm.Recorder(metrics, autoreset), *sticky()), metrics.results()


@ways
def test_under_disabled_only_episodes_of_one_step_need_a_reset(feed):
    metrics = totals()
    recorder = tfm.Recorder(metrics, "disabled")
    for done in ([0, 1, 0, 1], [1]):
        done = np.array(done, bool)[:, None]
        feed(recorder, np.ones(done.shape), done, done & False)
        recorder.reset()
    assert results(metrics) == pytest.approx([5, 3, 5 / 3, 5 / 3])


@ways
@pytest.mark.parametrize("shape", [(3, 1), (1, 3), (1, 3, 1)])
@pytest.mark.parametrize("num_envs", [False, True])
def test_flags_may_have_axes_for_agents(feed, shape, num_envs):
    data, metrics = stream(3, "next_step", has_dead=True), totals()
    recorder = tfm.Recorder(metrics, "next_step", shape[0] if num_envs else None)
    feed(recorder, *(block.reshape(NUM_STEPS, *shape) for block in data))
    assert results(metrics) == by_hand("next_step", *data)


def test_agents_in_a_graph_need_only_num_envs_to_be_known():
    def traced(recorder):
        signature = [tf.TensorSpec([None, 2]), tf.TensorSpec([None, 2], bool)]
        return tf.function(lambda *x: recorder.step(*x).reward, input_signature=signature)

    returns, arguments = tfm.AverageReturnMetric(), (tf.fill([3, 2], 4.0), tf.fill([3, 2], True))
    with pytest.raises(ValueError, match="static or passed as num_envs"):
        traced(tfm.Recorder(returns, "same_step"))(*arguments)
    traced(tfm.Recorder(returns, "same_step", num_envs=3))(*arguments)
    assert (returns.result(), returns.count()) == (4, 6)


@pytest.mark.parametrize("num_envs", [None, 2])
def test_agents_share_what_is_given_for_their_environment(num_envs):
    rows, costs = [], tfm.InfoMetric("cost", buffer_size=None)
    returns = tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"], by="task")
    recorder = tfm.Recorder([returns, costs, rows.append], "same_step", num_envs)
    recorder.reset(info={"task": np.array([1, 0])})
    nobody, info = np.zeros((2, 3), bool), {"cost": np.arange(6).reshape(2, 3)}
    recorder.step([10, 20], nobody, info=info, observation=np.zeros((2, 3, 7)))
    recorder.reset([False, True], info=[{}, {"task": 0}])
    recorder.step([[1, 2, 3], [4, 5, 6]], nobody, [True, True], [{"cost": 1}, {"cost": 2}])
    assert returns.result() == {"a": 5, "b": 12, "macro": 8.5}
    assert costs.result() == (1 + 2 + 3 + 2 + 2 + 2) / 6
    assert rows[0].observation.shape == (6, 7)
    with pytest.raises(ValueError, match="agent axes differ"):
        recorder.step(np.ones((3, 2)), nobody.T)
    with pytest.raises(ValueError, match="reward has the shape"):
        recorder.step(np.ones((2, 2)), nobody)


def test_agents_in_a_part_of_the_environments():
    metrics = totals()
    recorder = tfm.Recorder(metrics, "same_step", num_envs=3)
    recorder.step([[1, 2]], [[0, 0]], env_ids=[2])
    recorder.step([[9, 9], [1, 2]], [[0, 0], [1, 1]], env_ids=[0, 2])
    assert results(metrics) == [6, 2, 3, 2]


@pytest.mark.parametrize("feed", [in_steps, in_a_rollout])
def test_an_episode_under_way_at_a_restore_is_left_out(feed, tmp_path):
    metrics = totals()
    recorder, checkpoint = tfm.Recorder(metrics, "same_step"), tf.train.Checkpoint(m=metrics)
    recorder.step([100, 100], [0, 1])
    checkpoint.restore(checkpoint.save(tmp_path / "c"))
    done = np.array([[0, 0], [1, 1], [1, 0]], bool)
    feed(recorder, np.ones((3, 2)), done, done & False)
    assert results(metrics) == pytest.approx([8, 2, (100 + 1) / 2, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"terminated": [0.99, 0]}, "terminated must hold booleans"),
        ({"truncated": [2, 0]}, "truncated must hold booleans"),
        ({"alive": [np.nan, 1]}, "alive must hold booleans"),
        ({"truncated": [[0], [0]]}, "truncated has the shape"),
        ({"reward": [1, 2, 3]}, "reward has the shape"),
        ({"reward": 1}, "reward has the shape"),
        ({"reward": ["a", "b"]}, "reward must"),
        ({"reward": [1], "terminated": [0]}, "use num_envs and env_ids"),
        ({"reward": [[1, 1]], "terminated": [[0, 0]]}, r"rollout\(\)"),
        ({"env_ids": [1, 1]}, "distinct"),
        ({"env_ids": [0, 2]}, "from 0 to 1"),
        ({"env_ids": [-1, 0]}, "from 0 to 1"),
        ({"env_ids": [0]}, "env_ids has the shape"),
        ({"info": [{}]}, "a list of dicts that fits"),
        ({"info": {"cost": np.ones(3)}}, "cost.* shape"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(arguments, message):
    metrics = totals()
    recorder = tfm.Recorder([metrics, tfm.InfoMetric("cost")], "next_step", num_envs=2)
    with pytest.raises(ValueError, match=message):
        recorder.step(**{"reward": [5, 5], "terminated": [1, 1], **arguments})
    recorder.step([1, 3], [1, 1], info={"cost": None})
    assert results(metrics) == [2, 2, 2, 1]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: tfm.Recorder([], None), "autoreset must be"),
        (lambda: tfm.Recorder([], "same_step", 0), "num_envs"),
        (lambda: tfm.Recorder([], "same_step").step([1], [0], env_ids=[0]), "num_envs"),
        (lambda: tf.function(tfm.Recorder([], "same_step").reset)(), "num_envs"),
        (lambda: tfm.Recorder([], "same_step").rollout([1], [0]), r"\[T, B\]"),
        (lambda: tfm.Recorder([], "same_step", episode_log="a.csv"), "episode_log"),
        (lambda: tfm.Recorder(whole_games(), "same_step"), "leave it out"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def logged(path, *columns):
    rows = csv.DictReader(path.read_text().splitlines())
    return [tuple(row[name] for name in columns) for row in rows if row["step"]]


def test_the_log_gets_groups_and_info_and_is_written_soon(tmp_path, monkeypatch):
    path, now = tmp_path / "episodes.csv", [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    metric = tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"], by="task")
    with tfm.EpisodeLog(path, info=["cost"]) as log:
        recorder = tfm.Recorder(metric, "same_step", episode_log=log)
        recorder.step([1], [1], info=[{"task": 1, "cost": 4}])
        assert logged(path, "step", "group", "cost") == [("1", "b", "4.0")]
        for _ in range(99):
            recorder.step([2], [1], info=[{"task": 0}])
        assert len(logged(path, "step")) <= 22  # So many at once are written in batches.
        now[0] = 1.0
        recorder.step([0], [0])
        assert logged(path, "step", "group", "cost")[99:] == [("100", "a", "")]
        recorder.rollout([[1], [1]], [[1], [1]])
    assert logged(path, "step", "length")[100:] == [("102", "2"), ("103", "1")]


def test_a_dropped_recorder_writes_what_is_left_and_frees_the_file(tmp_path):
    path = tmp_path / "episodes.csv"
    gc.disable()
    try:
        recorder = tfm.Recorder([], "same_step", episode_log=tfm.EpisodeLog(path))
        for reward in range(3):
            recorder.step([reward], [1])
        del recorder
        with tfm.EpisodeLog(path) as again:
            again.open()
    finally:
        gc.enable()
    assert logged(path, "step") == [("1",), ("2",), ("3",)]


def test_a_graph_cannot_write_the_log(tmp_path):
    recorder = tfm.Recorder([], "same_step", episode_log=tfm.EpisodeLog(tmp_path / "a.csv"))
    with pytest.raises(ValueError, match="outside it"):
        tf.function(recorder.step)(tf.ones(1), tf.ones(1))


@pytest.mark.parametrize("autoreset", AUTORESETS)
@pytest.mark.parametrize(
    "bad", [{"reward": [[1, 1]]}, {"info": {"cost": [[1, 1]]}}, {"info": {"cost": ["a"]}}]
)
def test_a_refused_ending_step_can_be_sent_again(autoreset, bad, tmp_path):
    metrics = tfm.MetricSet([tfm.AverageReturnMultiMetric(tf.TensorSpec([]))])
    with tfm.EpisodeLog(tmp_path / "a.csv", info=["cost"]) as log:
        recorder = tfm.Recorder(metrics, autoreset, episode_log=log)
        recorder.step([1], [0], info=[{"cost": 0}])
        with pytest.raises(ValueError, match=r"reward_spec|one real number"):
            recorder.step(**{"reward": [1], "terminated": [1], **bad})
        recorder.step([1], [1])
    assert (results(metrics), logged(tmp_path / "a.csv", "return")) == ([2], [("2.0",)])


def game_of(*deaths):
    """`[T, agents]` flags that stay true until the last agent has died."""
    return np.arange(1, max(deaths) + 1)[:, None] >= deaths


def send(recorder, flags, is_rollout, alive=None):
    if is_rollout:
        recorder.rollout(np.ones(flags.shape), flags, alive=alive)
    for index in () if is_rollout else range(len(flags)):
        own = None if alive is None else alive[index]
        recorder.step(np.ones(flags.shape[1:]), flags[index], alive=own)


@pytest.mark.parametrize("is_rollout", [False, True])
@pytest.mark.parametrize(
    "flags",
    [
        game_of(3, 7),
        game_of(3, 7)[:, None],
        game_of(1, 2)[:, None],
        np.concatenate([game_of(2, 2), game_of(2, 3)])[:, None],
    ],
)
def test_a_dead_agent_whose_flag_stays_true_is_refused(flags, is_rollout):
    with pytest.raises(ValueError, match=r"stays true.*alive"):
        send(tfm.Recorder(tfm.AverageReturnMetric(), "same_step"), flags, is_rollout)


@pytest.mark.parametrize("is_rollout", [False, True])
def test_and_is_right_with_alive(is_rollout):
    flags, returns = game_of(3, 7)[:, None], tfm.AverageReturnMetric()
    alive = np.concatenate([np.ones_like(flags[:1]), ~flags[:-1]])
    recorder = tfm.Recorder(returns, "same_step")
    for _ in range(2):
        send(recorder, flags, is_rollout, alive)
    assert (returns.result(), returns.count()) == (5, 4)


@pytest.mark.parametrize("shape", [(1,), (2,), (3,), (8,), (4, 8)])
@pytest.mark.parametrize("end_rate", [0.5, 0.8, 1])
def test_short_episodes_are_not_taken_for_dead_agents(shape, end_rate):
    for seed in range(10):
        flags = np.random.default_rng(seed).random((30, *shape)) < end_rate
        episodes = tfm.NumberOfEpisodes()
        send(tfm.Recorder(episodes, "same_step"), flags, is_rollout=True)
        assert episodes.result() == flags.sum()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_graph_trusts_the_mode_once_it_has_seen_enough(jit_compile):
    returns = tfm.AverageReturnMetric()
    record = tf.function(tfm.Recorder(returns, "next_step").rollout, jit_compile=jit_compile)
    flags = np.tile([[False], [True], [False]], (1000, 1))
    record(np.tile([[1.0], [1.0], [0.0]], (1000, 1)), flags)
    record(np.ones(flags.shape), flags)
    assert returns.result() == 2
