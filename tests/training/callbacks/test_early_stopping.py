from math import nan

import pytest

import tfmetrics as tfm
from tests.training.callbacks.helpers import NEVER, Scores, run

CASES = [
    ({"target": 5}, [1, nan, 5, 9], 3),
    ({"target": 0, "mode": "min"}, [3, 1, -1, -2], 3),
    ({"patience": 2}, [1, 1, 2, 2, 0, 9], 5),
    ({"patience": 2}, [1, None, 0, None, None, 0, 9], 6),
    ({"patience": 2}, [nan, -5, nan, nan, 9], 4),
    ({"patience": 2, "mode": "min"}, [3, 2, 1, 4, 1, 0], 5),
    ({"patience": 2, "min_delta": 1}, [0, 0.75, 1.5, 2, 2.5, 9], 5),
]


@pytest.mark.parametrize(("options", "scores", "last"), CASES)
def test_stops_at_a_target_or_a_plateau(options, scores, last):
    state = run([Scores(scores), tfm.EarlyStoppingCallback("score", **options)], len(scores))
    assert state.iterations == last
    assert "score" in state.stop_reason


@pytest.mark.parametrize(("options", "scores", "last"), CASES)
def test_a_restart_after_every_iteration_changes_nothing(options, scores, last, tmp_path):
    for limit in range(1, len(scores) + 1):
        stopping = tfm.EarlyStoppingCallback("score", **options)
        state = run([Scores(scores), stopping, tfm.CheckpointCallback(tmp_path, {}, NEVER)], limit)
        assert state.iterations == min(limit, last)


def test_a_saved_score_is_not_compared_with_another_kind():
    saved = tfm.EarlyStoppingCallback("score", patience=1).serialize()
    with pytest.raises(ValueError, match=r"follows max score.*min score"):
        tfm.EarlyStoppingCallback("score", mode="min", patience=1).deserialize(saved)


@pytest.mark.parametrize(
    "options", [{"target": nan}, {"patience": 0}, {"mode": "best"}, {"min_delta": -1}, {"key": ""}]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        tfm.EarlyStoppingCallback(**{"key": "score", "patience": 1, **options})
