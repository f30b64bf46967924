"""PyTorch's tensors, modules and optimisers in a run's checkpoints."""

import stable_baselines3
import torch

from tests.training.callbacks.test_python_state import Box
from tests.training.saving import train


def program(folder, iterations):
    def work(iteration):
        optimizer.zero_grad()
        (model(box.state["input"]) * scale).square().sum().backward()
        optimizer.step()
        box.state = {"input": box.state["input"] + 1, "half": box.state["half"] / 3}

    torch.manual_seed(0)
    model, scale = torch.nn.Linear(2, 600), torch.ones(1, requires_grad=True)
    optimizer = torch.optim.Adam([*model.parameters(), scale])
    box = Box({"input": torch.ones(2), "half": torch.ones(2, dtype=torch.bfloat16)})
    save = {"model": model, "optimizer": optimizer, "scale": scale, "box": box}
    train(folder, save, iterations, work)
    return [model.weight, scale, *box.state.values()]


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    program(tmp_path / "resumed", 2)
    for resumed, whole in zip(
        program(tmp_path / "resumed", 4), program(tmp_path / "whole", 4), strict=True
    ):
        assert resumed.dtype == whole.dtype
        assert torch.equal(resumed, whole)


def test_an_agent_of_stable_baselines_goes_on_with_its_buffer(tmp_path):
    agents = [
        stable_baselines3.DQN("MlpPolicy", "CartPole-v1", buffer_size=99, learning_starts=9)
        for _ in range(3)
    ]
    for agent, iterations in zip(agents, (2, 2, 3), strict=True):
        train(
            tmp_path,
            {"agent": agent},
            iterations,
            lambda _, a=agent: a.learn(16, reset_num_timesteps=False),
        )
    first, second, third = agents
    assert all(map(torch.equal, first.policy.parameters(), second.policy.parameters()))
    assert (third.num_timesteps, third.replay_buffer.size()) == (48, 48)
    assert (third.replay_buffer.observations[:32] == first.replay_buffer.observations[:32]).all()
