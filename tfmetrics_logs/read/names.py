"""The names that other tools use, each list in order of preference. Case and spacing are free."""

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
# A column of these may be constant within each run, and yet name no method. RLlib logs its "pid".
NO_SETTINGS = sum(AXIS_COLUMNS.values(), (*RETURN_KEYS, *VAGUE_KEYS, "pid"))
