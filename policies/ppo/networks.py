"""The teacher and the critic, which read scenes, and the student, which reads pixels."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from policies.ppo import sight
from policies.ppo.arena import MOVES
from policies.ppo.scenes import SCENE_SIZE


def _perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Teacher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = _perceptron(SCENE_SIZE, 128, len(MOVES))

    def forward(self, scenes: Tensor) -> Tensor:
        logits: Tensor = self.layers(scenes)
        # An untrained teacher that mostly runs right already finds half of the coins.
        return logits + scenes.new_tensor([0, -1, 0, -1, 2, 1])


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = _perceptron(SCENE_SIZE + 2, 96, 1)

    def forward(self, scenes: Tensor, progress: Tensor) -> Tensor:
        values: Tensor = self.layers(torch.cat([scenes, progress], dim=1))
        return values[:, 0]


class Answers(NamedTuple):
    """Only the logits are needed to play. The rest are exercises that teach the student to see."""

    logits: Tensor
    scenes: Tensor
    region_facts: Tensor


class Student(nn.Module):
    """As large as ONNX Runtime can run in about half the time that a frame takes to build."""

    PIXEL_MEAN, PIXEL_SCALE = 128, 64

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Linear(2 * sight.PATCH**2 * 3, 32)
        self.convolution = nn.Linear(3 * 3 * 32, 48)  # Muon takes only matrices.
        self.regions = nn.Linear(48, 32)
        self.screen = nn.Linear(sight.REGION_ROWS * sight.REGION_COLUMNS * 32, 224)
        self.hidden = nn.Linear(224, 192)
        self.moves = nn.Linear(192, len(MOVES))
        self.scenes = nn.Linear(192, SCENE_SIZE)
        self.region_facts = nn.Linear(32, sight.REGION_FACTS)

    @property
    def trunk(self) -> tuple[nn.Linear, ...]:
        return self.patches, self.convolution, self.regions, self.screen, self.hidden

    @property
    def kernel(self) -> Tensor:
        return torch.unflatten(self.convolution.weight, 1, (3, 3, -1)).permute(0, 3, 1, 2)

    def forward(self, patches: Tensor) -> Answers:
        pixels = patches.float().sub_(self.PIXEL_MEAN)
        x = functional.linear(pixels, self.patches.weight / self.PIXEL_SCALE, self.patches.bias)
        x = functional.conv2d(x.relu_().permute(0, 3, 1, 2), self.kernel, self.convolution.bias, 2)
        regions = self.regions(x.relu_().permute(0, 2, 3, 1)).relu()
        hidden = self.hidden(self.screen(regions.flatten(1)).relu()).relu()
        return Answers(self.moves(hidden), self.scenes(hidden), self.region_facts(regions))
