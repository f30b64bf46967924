"""Methods and tasks that come from properties, and from the columns of a published table."""

import itertools
import json

import pytest

from tests.analysis.logs import write, write_run
from tfmetrics_logs.analysis import compare

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")


def scores(methods, **options):
    result = compare(methods, resamples=100, **options)
    return {name: method["scores"] for name, method in result["methods"].items()}


def configured(folder, score, **config):
    write_run(folder / "log.csv", [10], [score])
    write(folder / "config.json", json.dumps(config))


@pytest.fixture
def sweep(tmp_path):
    for index, (lr, env, seed) in enumerate(itertools.product([10, 2], ["x", "y"], [0, 1])):
        config = {
            "optimizer": {"lr": lr if seed else float(lr), "name": "adam"},
            "model": {"name": "mlp"},
        }
        configured(tmp_path / f"run{index}", index, env=env, seed=seed, id=index, **config)
    return tmp_path / "run*"


def test_a_sweep_becomes_methods_in_the_order_of_its_values(sweep):
    found = scores(sweep, group_by="lr", task_by="env", bounds=(0, 1))
    assert list(found.items()) == [("lr=2", [[4, 6], [5, 7]]), ("lr=10", [[0, 2], [1, 3]])]
    found = scores([sweep], group_by=["env", "optimizer/lr"])
    assert found["y optimizer/lr=10"] == [[2], [3]]


def test_a_setting_that_is_not_grouped_by_is_refused(sweep):
    with pytest.raises(ValueError, match=r"lr=2 differ in 'env'\. .* --repeats seeds"):
        scores(sweep, group_by="lr")
    assert scores(sweep, group_by="lr", repeats="seeds")["lr=2"] == [[4], [5], [6], [7]]


def test_a_baseline_without_the_property_stays_whole(sweep, tmp_path):
    methods = {"ppo": tmp_path / "run[0145]", "random": write_run(tmp_path / "a.csv", [10], [0])}
    assert list(scores(methods, group_by="lr")) == ["ppo lr=2", "ppo lr=10", "random"]


def test_a_setting_that_a_run_has_twice_is_not_ambiguous(tmp_path):
    configured(tmp_path, 5, adam={"lr": 1}, config={"adam": {"lr": 1}})
    assert scores(tmp_path, group_by="lr") == {"lr=1": [[5]]}


def test_grouping_by_an_unclear_or_missing_property_is_refused(sweep, tmp_path):
    with pytest.raises(ValueError, match="'name' could be 'optimizer/name' or 'model/name'"):
        scores(sweep, group_by="name")
    with pytest.raises(ValueError, match=r"No property 'gamma' in .*run0. .* 'optimizer/lr'"):
        scores({"a": sweep}, group_by="gamma")
    configured(tmp_path / "run9", 0, seed=9)
    with pytest.raises(ValueError, match=r"No property 'lr' in .*run9"):
        scores({"a": sweep}, group_by="lr")


@pytest.fixture
def published(tmp_path):
    rows = [
        f"{agent},{game},{seed},{frame},{frame * (base + seed) / 10}\n"
        for agent, base in {"drq": 1, "sac": 3}.items()
        for game in ("boxing", "ms_pacman")
        for seed in (0, 1)
        for frame in (0, 5, 10)
    ]
    return write(tmp_path / "paper.csv", "agent,game,seed,frame,episode_reward\n" + "".join(rows))


def test_a_published_table_is_split_into_methods_tasks_and_seeds(published):
    found = scores(published, split_by="seed", group_by="agent", task_by="game", bounds=(0, 1))
    assert found == {"drq": [[1, 1], [2, 2]], "sac": [[3, 3], [4, 4]]}


def test_a_published_table_stands_beside_runs_with_other_names_and_fewer_tasks(published, tmp_path):
    for seed in range(2):
        write_run(tmp_path / "MsPacman-v5" / f"{seed}.csv", [10], [7 + seed])
    methods = {"ours": tmp_path / "{task}-v5/*", "paper": published}
    options = {"split_by": "seed", "group_by": "agent", "task_by": "game", "bounds": "atari"}
    result = compare(methods, key=["return", "episode_reward"], resamples=100, **options)
    means = {name: m["by_task"]["MsPacman"]["mean"] for name, m in result["methods"].items()}
    assert result["left_out"] == ["boxing"]
    assert means == {"ours": 7.5, "paper drq": 1.5, "paper sac": 3.5}
    with pytest.warns(UserWarning, match="Comparing 'return' with 'episode_reward'") as caught:
        compare(methods, resamples=100, **options)
    assert sum("Comparing" in str(warning.message) for warning in caught) == 1


def test_a_schedule_in_a_log_does_not_split_it(published, tmp_path):
    ours = write(tmp_path / "log.csv", "step,agent,episode_reward\n5,1,0\n10,2,9\n")
    methods = {"ours": ours, "paper": published}
    assert scores(methods, group_by="agent", exclude="boxing")["ours"] == [[9]]


def test_a_column_that_no_table_has(published):
    with pytest.raises(ValueError, match="split_by names 'trial'"):
        scores({"a": published}, split_by=["agent", "game", "seed", "trial"])


def test_step_key_holds_for_the_methods_that_have_it(tmp_path):
    odd = write(tmp_path / "odd.csv", "step,ticks,return\n1,50,1\n2,100,2\n")
    plain = write_run(tmp_path / "plain.csv", [50, 100], [3, 4])
    assert compare({"a": odd}, step_key="ticks")["scored_at"] == {"": 100}
    assert scores({"a": odd, "b": plain}, step_key="ticks") == {"a": [[2]], "b": [[4]]}
    for paths in ([plain], [odd, plain], [plain, odd]):
        with pytest.raises(ValueError, match=r"No key 'ticks' in .*plain"):
            compare({"a": paths}, step_key="ticks")


def test_a_name_need_not_be_text(tmp_path):
    log = write_run(tmp_path / "a.csv", [1], [2])
    assert scores({0: log, 0.5: log}) == {0: [[2]], 0.5: [[2]]}


def test_runs_of_one_seed_are_no_seeds(tmp_path):
    for index, gamma in enumerate([0.9, 0.99]):
        configured(tmp_path / f"run{index}", index, lr=1, gamma=gamma, seed=0)
    with pytest.raises(ValueError, match="lr=1 differ in 'gamma'"):
        scores(tmp_path / "run*", group_by="lr")


@pytest.mark.parametrize("by_step", [False, True])
def test_agents_that_are_not_told_apart_are_refused(published, by_step):
    header, *rows = published.read_text().splitlines(keepends=True)
    if by_step:
        write(published, header + "".join(sorted(rows, key=lambda row: int(row.split(",")[3]))))
    with pytest.raises(ValueError, match=r"differ in 'agent'\. Give --group_by agent"):
        scores({"a": published}, bounds=(0, 1))


def test_a_column_is_a_property(tmp_path):
    table = write(tmp_path / "a.csv", "net,lr,step,return\nx,1,1,1\ny,2,1,2\n")
    assert scores(table, group_by="net", split_by="lr") == {"x": [[1]], "y": [[2]]}
    assert scores(table, group_by="lr") == {"lr=1": [[1]], "lr=2": [[2]]}


@pytest.mark.parametrize(
    "files",
    [
        ["seed,lr,step,return\n0,0.1,1,0\n0,0.1,9,2\n1,0.3,1,0\n1,0.3,9,4\n"],
        ["seed,lr,step,metric,value\n0,0.1,1,r,0\n0,0.1,9,r,2\n1,0.3,1,r,0\n1,0.3,9,r,4\n"],
        ["lr,step,return\n0.1,1,0\n0.1,9,2\n", "lr,step,return\n0.3,1,0\n0.3,9,4\n"],
        [
            '{"seed": 0, "lr": 0.1, "xs": [1, 9], "ys": [0, 2]}\n'
            '{"seed": 1, "lr": 0.3, "xs": [1, 9], "ys": [0, 4]}\n'
        ],
    ],
    ids=["a table", "a long table", "a file for each seed", "lists"],
)
def test_seeds_that_differ_in_a_constant_number_are_not_pooled(tmp_path, files):
    logs = [write(tmp_path / str(index), text) for index, text in enumerate(files)]
    with pytest.raises(ValueError, match=r"differ in 'lr'\. Give --group_by lr .* --repeats seeds"):
        scores({"a": logs})
    assert scores(logs, group_by="lr") == {"lr=0.1": [[2]], "lr=0.3": [[4]]}
    assert scores({"a": logs}, repeats="seeds") == {"a": [[2], [4]]}


def test_the_process_id_that_rllib_logs_is_no_setting(tmp_path):
    for pid in (7, 8):
        write(tmp_path / f"{pid}.csv", f"pid,timesteps_total,r\n{pid},1,0\n{pid},9,{pid}\n")
    assert scores({"a": tmp_path / "*"}) == {"a": [[7], [8]]}


def test_final_scores_that_share_a_number_are_not_pooled_with_others(tmp_path):
    table = write(tmp_path / "a.csv", "seed,lr,score\n0,1,5\n1,1,5\n2,3,7\n3,3,7\n")
    with pytest.raises(ValueError, match="differ in 'lr'"):
        scores({"a": table})
    assert scores(table, group_by="lr") == {"lr=1": [[5], [5]], "lr=3": [[7], [7]]}


@pytest.mark.parametrize(
    "cells",
    [(1, 1, 1, 1), (2, 1, 4, 3), (0, 0, 0, 1), ("", 61, "", 75)],
    ids=["the same", "a schedule", "constant in one seed", "logged once"],
)
def test_other_numeric_columns_are_no_settings(tmp_path, cells):
    table = "seed,x,step,loss\n0,{},1,2\n0,{},9,2\n1,{},1,4\n1,{},9,4\n".format(*cells)
    assert scores({"a": write(tmp_path / "a.csv", table)}, key="loss") == {"a": [[2], [4]]}
