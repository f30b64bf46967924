"""The scores that become 0 and 1, so that tasks of different scales can be pooled."""

import re
from collections.abc import Mapping

import numpy as np

from tfmetrics_logs.read.names import find_key

Bounds = tuple[float, float] | Mapping[str, tuple[float, float]] | str

# The scores of a random agent and of a professional human tester. They are DeepMind's, from DQN Zoo
# (google-deepmind/dqn_zoo, dqn_zoo/atari_data.py), for episodes that start with 1 to 30 no-ops and
# last at most 108,000 frames. DreamerV3 (danijar/dreamerv3, baselines.yaml) gives the same figures.
_ATARI = {
    "alien": (227.8, 7127.7),
    "amidar": (5.8, 1719.5),
    "assault": (222.4, 742.0),
    "asterix": (210.0, 8503.3),
    "asteroids": (719.1, 47388.7),
    "atlantis": (12850.0, 29028.1),
    "bank_heist": (14.2, 753.1),
    "battle_zone": (2360.0, 37187.5),
    "beam_rider": (363.9, 16926.5),
    "berzerk": (123.7, 2630.4),
    "bowling": (23.1, 160.7),
    "boxing": (0.1, 12.1),
    "breakout": (1.7, 30.5),
    "centipede": (2090.9, 12017.0),
    "chopper_command": (811.0, 7387.8),
    "crazy_climber": (10780.5, 35829.4),
    "defender": (2874.5, 18688.9),
    "demon_attack": (152.1, 1971.0),
    "double_dunk": (-18.6, -16.4),
    "enduro": (0.0, 860.5),
    "fishing_derby": (-91.7, -38.7),
    "freeway": (0.0, 29.6),
    "frostbite": (65.2, 4334.7),
    "gopher": (257.6, 2412.5),
    "gravitar": (173.0, 3351.4),
    "hero": (1027.0, 30826.4),
    "ice_hockey": (-11.2, 0.9),
    "jamesbond": (29.0, 302.8),
    "kangaroo": (52.0, 3035.0),
    "krull": (1598.0, 2665.5),
    "kung_fu_master": (258.5, 22736.3),
    "montezuma_revenge": (0.0, 4753.3),
    "ms_pacman": (307.3, 6951.6),
    "name_this_game": (2292.3, 8049.0),
    "phoenix": (761.4, 7242.6),
    "pitfall": (-229.4, 6463.7),
    "pong": (-20.7, 14.6),
    "private_eye": (24.9, 69571.3),
    "qbert": (163.9, 13455.0),
    "riverraid": (1338.5, 17118.0),
    "road_runner": (11.5, 7845.0),
    "robotank": (2.2, 11.9),
    "seaquest": (68.4, 42054.7),
    "skiing": (-17098.1, -4336.9),
    "solaris": (1236.3, 12326.7),
    "space_invaders": (148.0, 1668.7),
    "star_gunner": (664.0, 10250.0),
    "surround": (-10.0, 6.5),
    "tennis": (-23.8, -8.3),
    "time_pilot": (3568.0, 5229.2),
    "tutankham": (11.4, 167.6),
    "up_n_down": (533.4, 11693.2),
    "venture": (0.0, 1187.5),
    "video_pinball": (16256.9, 17667.9),
    "wizard_of_wor": (563.5, 4756.5),
    "yars_revenge": (3092.9, 54576.9),
    "zaxxon": (32.5, 9173.3),
}
_GAMES = {game.replace("_", ""): game for game in _ATARI} | {
    "montezumasrevenge": "montezuma_revenge",
    "robottank": "robotank",
    "upanddown": "up_n_down",
}
_NAME = re.compile(
    r"(?:alepy)?(?:ale|atari(?:57|100k)?)?(.+?)(?:ram)?(?:noframeskip|deterministic)?(?:v\d)?"
)


def atari_game(task: str) -> str | None:
    """Returns the game meant by a name such as "ALE/MsPacman-v5" or "Ms. Pac-Man", if any."""
    name = _NAME.fullmatch(re.sub(r"[\W_]", "", task.lower()))
    return _GAMES.get(name[1]) if name else None


def bounds_by_task(bounds: Bounds | None, tasks: list[str], mode: str) -> dict[str, list[float]]:
    """Returns each task's `[low, high]`. Without bounds these leave the scores as they are."""
    pairs: Mapping[str, tuple[float, ...]]
    if isinstance(bounds, Mapping):
        pairs = bounds
    elif isinstance(bounds, str):
        pairs = {task: _ATARI[game] for task in tasks if (game := atari_game(task))}
        if unknown := [task for task in tasks if task not in pairs]:
            raise ValueError(
                f"The atari bounds know no game {', '.join(map(repr, unknown))}. Write {{task}} "
                f"where the path names the game. The games are: {', '.join(_ATARI)}."
            )
    else:
        pairs = dict.fromkeys(tasks, (0, 1) if bounds is None else bounds)
    found = {task: pairs.get(find_key(task, list(map(str, pairs))) or task, ()) for task in tasks}
    for task, pair in found.items():
        if len(pair) != 2 or not np.isfinite(pair).all() or pair[0] == pair[1]:
            raise ValueError(f"bounds needs two different numbers for task {task!r}, got {pair}.")
        if mode == "min" and pair[0] > pair[1]:
            raise ValueError(f"The bounds {pair} already make lower better. Leave out mode.")
    return {task: list(pair) for task, pair in found.items()}
