"""Gives each step to the best family of kernels that this machine has for it."""

from collections import Counter
from itertools import chain, groupby

import torch

from cnnspec.data.weights import Weights
from cnnspec.ir import Network
from cnnspec.optimize import cudnn, onednn
from cnnspec.optimize.fusion import Step
from cnnspec.optimize.native.lowering import supports
from cnnspec.optimize.native.machine import this_machine
from cnnspec.optimize.native.memory import Memory
from cnnspec.optimize.native.segment import Segment, by_weight
from cnnspec.optimize.plain import Target, TorchStep
from cnnspec.optimize.task import Task

LIBRARIES = {"cpu": onednn, "cuda": cudnn}


def plan(net: Network, steps: list[Step], outputs: tuple[str, ...], weights: Weights, target: Target) -> list[Task]:
    """Generated kernels come first, then the device's library, then PyTorch's own layers."""
    on_cpu = target.device.type == "cpu"
    machine = this_machine() if on_cpu and target.dtype == torch.float32 else None
    family = LIBRARIES.get(target.device.type)
    if family and not family.available():
        family = None
    reads = Counter(chain(outputs, *(step.reads for step in steps)))
    memory = Memory()

    tasks: list[Task] = []
    for generated, run in groupby(steps, lambda step: machine is not None and supports(step)):
        if machine and generated:
            for heavy, part in by_weight(list(run), machine):
                inside = Counter(name for step in part for name in step.reads)
                results = tuple(step.output for step in part if reads[step.output] > inside[step.output])
                tasks.append(Segment(net, part, results, heavy, weights, machine, memory))
        else:
            tasks += [
                TorchStep(step, weights, target, family.library(step, weights, target) if family else None)
                for step in run
            ]
    return tasks
