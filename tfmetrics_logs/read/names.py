"""How names are matched, and those that other tools use, each list in order of preference."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from tfmetrics_logs.read.series import LoggedSeries

AXIS_COLUMNS = {
    "steps": (
        "caseid",  # Our sample log. First, since the inputs beside it may have any name.
        *("time/total_timesteps", "total_timesteps"),  # Stable-Baselines3, Stable Baselines
        "global_step",  # CleanRL
        *("num_env_steps_sampled_lifetime", "env_runners/num_env_steps_sampled_lifetime"),  # RLlib
        *("timesteps_total", "num_env_steps_sampled"),  # RLlib's old stack
        *("TotalEnvInteracts", "TotalEnvSteps"),  # Spinning Up, garage
        *("exploration/num steps total", "expl/num steps total"),  # rlkit
        "Number of env steps total",  # rlkit before 0.2
        *("TimestepsSoFar", "misc/total_timesteps", "total/steps"),  # Baselines
        "actor_steps",  # Acme
        *("timesteps", "timestep", "step", "steps", "env_steps", "env_step"),
        "step_count",  # marl-eval
        *("frame", "frames", "xs"),  # DrQ, DreamerV3
        *("learner_steps", "_step"),  # Acme's learner, W&B
        *("epoch", "training_iteration", "iteration"),  # Keras and others
    ),
    "episodes": (
        *("time/episodes", "env_runners/num_episodes_lifetime", "num_episodes_lifetime"),
        *("episodes_total", "exploration/num paths total", "expl/num paths total"),
        *("EpisodesSoFar", "actor_episodes", "episode", "episodes"),
    ),
    "time": (
        *("time/time_elapsed", "wall_time", "time_total_s", "time/total (s)", "TimeElapsed"),
        *("misc/time_elapsed", "total_time", "_runtime", "time", "_timestamp", "timestamp"),
    ),
}

SEED_COLUMNS = ("seed", "random_seed", "run", "run_id", "run_number")
TASK_COLUMNS = ("task", "game", "env", "env_name", "env_id", "environment")
METHOD_COLUMNS = ("method", "agent", "algorithm", "algo")
USUAL_LABELS = (*METHOD_COLUMNS, *TASK_COLUMNS, *SEED_COLUMNS)
NAMED_SEED = re.compile(r"(?i)seed[-_= ]?\d+|(?<![^-_/])s\d+\b")  # In a path.
KEY_COLUMNS = ("metric", "key", "tag", "variable")

RETURN_KEYS = (
    *("return", "r", "AverageReturn", "Metrics/AverageReturn"),  # Ours, monitors, TF-Agents
    *("train/AverageReturn", "rollout/ep_rew_mean", "charts/episodic_return"),  # Ours, SB3, CleanRL
    *("env_runners/episode_return_mean", "episode_reward_mean"),  # RLlib
    *("episode_return", "episode_reward", "AverageEpRet", "eprewmean"),
    *("evaluation/Average Returns", "Evaluation/AverageReturn", "episode/score"),
    *("eval/mean_reward", "eval/AverageReturn", "avg_return", "test_return_mean"),
    *("Train/mean_reward", "Reward / Total reward (mean)"),  # rsl_rl, skrl
    "rewards/step",  # rl_games
    *("Environment/Cumulative Reward", "eval/episode_reward"),  # ML-Agents, Brax
    *("test/returns_stat/mean", "test/reward"),  # Tianshou, and before its 1.0
)
# These may be a single step's, so they count only in a run that has none of the above.
VAGUE_KEYS = ("score", "reward", "ys", "value")
_OF_ONE_EPISODE = ("return", "r", "charts/episodic_return", "episode_return", "episode/score")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_OF_EVALUATION = {"eval", "evaluation", "evaluator", "test"}
_OF_RESULTS = {"return", "returns", "reward", "rewards", "score", "success", "raw", "hns"}
_OF_RESULTS |= {"normalised", "normalized"}
_BESIDE_A_RETURN = {"mean", "avg", "average", "episode", "episodic", "ep", "train", "training"}
# The last word, but for "name" and "id", of a key that says where or when a run took place.
_OF_IDS = {
    *("config", "args", "run", "exp", "experiment", "trial", "job", "uuid", "wandb"),
    *("dir", "directory", "folder", "path", "file", "filename", "log", "logdir", "out", "output"),
    *("time", "timestamp", "date", "at", "host", "hostname", "node", "ip", "pid", "port", "url"),
    *("device", "gpu", "command", "argv", "tag"),
}
# What no search draws: an absolute path, an object's address, a date or a Unix time, or a hash.
_GENERATED = re.compile(r"(?<!\S)/|0x[0-9a-f]{6}|\d{4}[-/]?\d\d[-/]?\d\d|[0-9a-f]{12}")


@functools.lru_cache(1 << 14)
def canonical(name: str) -> str:
    """Folds the letter case and the spacing that people change in a name."""
    name = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")
    # Before a digit it counts: "1-11" is not "11-1", and "x=-1" is not "x=1".
    return re.sub(r"(?<=\w)[\s_-]+", "_", re.sub(r"[\s_-]+(?![\s\d_-])", "", name))


def is_among(name: str, names: Iterable[str]) -> bool:
    """Whether one of `names` is `name`, in any case and spacing."""
    return canonical(name) in map(canonical, names)


def find_key(key: str, known: Collection[str]) -> str | None:
    """Returns `key` if it is known, or else the only known key that differs in case or spacing."""
    if key in known:
        return key
    alike = [name for name in known if canonical(name) == canonical(key)]
    return alike[0] if len(alike) == 1 else None


def ending_in(name: str, keys: Iterable[str]) -> list[str]:
    """Returns the nested keys whose last part is `name`."""
    return [key for key in keys if key.endswith((f"/{name}", f".{name}"))]


def unknown_key(key: str, known: Iterable[str], where: object) -> ValueError:
    """Returns the error for a key that is not there, which lists those that are."""
    return ValueError(f"No key {key!r} in {where}. The keys are: {', '.join(map(repr, known))}.")


def is_run_id(key: str, values: Collection[object]) -> bool:
    """Whether a property that differs in every run only identifies it, as `run_name` does."""
    words = [word for word in map(str.lower, _WORD.findall(key)) if word not in ("name", "id")]
    if any(isinstance(value, float) and 0 < abs(value) < 1 for value in values):
        return False  # A rate, as in `drop_path`.
    if not words or words[-1] in _OF_IDS or "slurm" in words:
        return True
    return any(_GENERATED.search(text) for text in (key, *values) if isinstance(text, str))


def is_return(key: str) -> bool:
    """Whether a key is a known name of the return, or is made of the words for one."""
    rest = _words(key) - _BESIDE_A_RETURN - _OF_EVALUATION
    return rest in ({"return"}, {"returns"}) or is_among(key, RETURN_KEYS)


def is_evaluation(key: str) -> bool:
    return bool(_words(key) & _OF_EVALUATION)


def may_be_setting(column: str) -> bool:
    """Whether a numeric column could name methods. Results may be constant too, as is a "pid"."""
    others = sum(AXIS_COLUMNS.values(), (*RETURN_KEYS, *VAGUE_KEYS, "pid"))
    is_result = _words(column) & _OF_RESULTS and not _words(column) & {"scale", "clip", "coef"}
    return not (is_result or is_among(column, others))


def return_keys(run: Mapping[str, LoggedSeries], means_first: bool = False) -> dict[str, str]:
    """Returns the keys of a run that may be its return, likeliest first, by their usual name."""
    usual = sorted(RETURN_KEYS, key=lambda key: means_first and key in _OF_ONE_EPISODE)
    found = {key: own for key in usual if (own := find_key(key, run))}
    if found or (worded := list(filter(is_return, run))):
        return found or {key: key for key in worded if not worded[1:]}
    # Beside other series, "value" is likelier a critic's.
    counters = sum(AXIS_COLUMNS.values(), ("column 1",))
    is_alone = sum(not (run[key].is_axis or is_among(key, counters)) for key in run) == 1
    vague = (key for key in VAGUE_KEYS if key != "value" or is_alone)
    return {key: own for key in vague if (own := find_key(key, run))}


def _words(key: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(key)}
