"""A training step, forward and backward, of the module from `to_torch`, against the same model written by hand."""

from collections.abc import Iterator
from functools import partial

import torch
import torchvision
from torch import nn
from torch.nn.functional import max_pool2d, relu

import cnnspec
from benchmarks.harness import Row, race, relative_error
from benchmarks.peers import Model


class LeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(3, 6, 5), nn.Conv2d(6, 16, 5)
        self.fc1, self.fc2, self.fc3 = nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = max_pool2d(relu(self.conv1(x)), 2)
        x = max_pool2d(relu(self.conv2(x)), 2)
        return self.fc3(relu(self.fc2(relu(self.fc1(x.flatten(1))))))


CASES = [
    ("lenet5", LeNet, 64),
    ("resnet18", torchvision.models.resnet18, 2),
    ("mobilenet_v2", torchvision.models.mobilenet_v2, 2),
]


def step(module: nn.Module, x: torch.Tensor) -> None:
    module.zero_grad()
    module(x).square().mean().backward()


def run() -> Iterator[Row]:
    for name, by_hand, size in CASES:
        model = Model.from_zoo(name)
        ours, theirs, x = cnnspec.to_torch(model.net, model.weights), by_hand(), model.batch(size)
        theirs.load_state_dict(ours.state_dict())
        relative_error(ours.eval()(x).detach(), theirs.eval()(x).detach())
        contenders = {"to_torch": partial(step, ours.train(), x), "by hand": partial(step, theirs.train(), x)}
        yield Row(f"{name}, batch {size}", race(contenders, rounds=11, burst=0.15))
