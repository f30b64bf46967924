"""Small environments whose episodes are known."""

import gymnasium as gym
import numpy as np

MODES = ["NextStep", "SameStep", "Disabled"]


class Corridor(gym.Env):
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


def vector(makers, mode="NextStep", kind=gym.vector.SyncVectorEnv):
    return kind(makers, autoreset_mode=mode, copy=False)


def corridors(*lengths, mode="NextStep"):
    return vector([lambda length=length: Corridor(length) for length in lengths], mode)
