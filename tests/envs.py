"""The toy environments of all the tests. Their episodes are known."""

import gymnasium as gym
import numpy as np
import pytest

MODES = ["NextStep", "SameStep", "Disabled"]


class Corridor(gym.Env):
    """Pays the action for `length` steps, or for ever, and observes 100 and the time."""

    observation_space = gym.spaces.Box(0, 200, (1,))
    action_space = gym.spaces.Discrete(10)

    def __init__(self, render_mode=None, length=5):
        self.render_mode, self.length = render_mode, length
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([100]), {}

    def step(self, action):
        self.time += 1
        return np.float32([100 + self.time]), float(action), self.time == self.length, False, {}

    def render(self):
        return np.full((16, 24, 3), 40 * self.time, np.uint8)


class Paying(gym.Env):
    """Each episode has `length` steps, and returns `attempt`."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, attempt, length):
        self.attempt, self.length = attempt, length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        is_over = self.time == self.length
        return 0, float(self.attempt * is_over), is_over, False, {}


class Walk(gym.Env):
    """Pays 1 a step for `length` steps, or for ever. It reuses its observation array."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length, truncates=False):
        self.length, self.truncates = length, truncates
        self.position = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[0] = 0
        return self.position, {"is_success": False}

    def step(self, action):
        self.position += 1
        done = self.length is not None and bool(self.position[0] >= self.length)
        info = {"is_success": not self.truncates} if done else {}
        return self.position, 1.0, done and not self.truncates, done and self.truncates, info


class Game(Walk):
    """Pays 10 a step for 6 steps, and loses a life in every second one."""

    def __init__(self):
        super().__init__(6)

    def step(self, action):
        observation, _, is_over, _, _ = super().step(action)
        lives = 3 - int(observation[0]) // 2
        return observation, 10.0, is_over, False, {"lives": lives, "score": 10, "over": is_over}


class EpisodicLife(gym.Wrapper):
    """Ends an episode at every lost life, and resets the game only once it is over."""

    is_over, lives = True, 3

    def step(self, action):
        self.last, reward, self.is_over, truncated, info = self.env.step(action)
        has_lost, self.lives = info["lives"] < self.lives, info["lives"]
        return self.last, reward, has_lost, truncated, info

    def reset(self, **arguments):
        if not self.is_over:
            return self.last, {}
        self.lives = 3
        return self.env.reset(**arguments)


class Renamed(gym.Wrapper):
    """Clips rewards and ends episodes at lost lives, under a name that does not say so."""

    is_over, lives = True, 3

    def step(self, action):
        self.last, _, self.is_over, truncated, info = self.env.step(action)
        has_lost, self.lives = info["lives"] < self.lives, info["lives"]
        return self.last, 0.5, has_lost, truncated, info

    reset = EpisodicLife.reset


class Undeclared(gym.vector.VectorEnv):
    """Pays `rewards` in turn, resets in the same step, and does not say so."""

    num_envs, action_space = 2, gym.spaces.MultiDiscrete([2, 2])

    def __init__(self, rewards, final_info=None):
        self.rewards, self.final_info = rewards, final_info or {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2), [{}, {}]

    def step(self, action):
        reward = np.full(2, self.rewards[self.time])
        self.time = (self.time + 1) % len(self.rewards)
        done, info = np.full(2, self.time == 0, np.uint8), {} if self.time else self.final_info
        return np.full(2, self.time), reward, done, np.zeros(2, np.uint8), [info] * 2


def for_training(game):
    return gym.wrappers.ClipReward(EpisodicLife(game), -1, 1)


def vector(makers, mode="NextStep", kind=gym.vector.SyncVectorEnv):
    if mode == "NextStep":
        return kind(makers, copy=False)
    if not hasattr(gym.vector, "AutoresetMode"):
        pytest.skip("Gymnasium 1.0 resets only in the next step.")
    return kind(makers, autoreset_mode=mode, copy=False)


def walks(*lengths, mode="NextStep"):
    return vector([lambda length=length: Walk(length) for length in lengths], mode)


def normalised_in_workers():
    """Beneath another wrapper, since Gymnasium 1.0 cannot set an attribute of the outermost."""
    return gym.vector.AsyncVectorEnv(
        [lambda: gym.Wrapper(gym.wrappers.NormalizeObservation(Corridor()))] * 2
    )
