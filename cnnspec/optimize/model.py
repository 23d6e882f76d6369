"""The callable that `optimize` returns."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from cnnspec.data.arrays import check_batch
from cnnspec.data.weights import Weights
from cnnspec.diagnostics import CallError
from cnnspec.ir import INPUT, Network
from cnnspec.ir.shapes import channels_first
from cnnspec.optimize.fusion import fuse
from cnnspec.optimize.graphs import Graphs
from cnnspec.optimize.plain import Target, TorchStep
from cnnspec.optimize.planner import plan
from cnnspec.optimize.report import Plan

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


class Optimized:
    """A network for inference: a float NCHW tensor in, a new float32 tensor out, or a tuple of several."""

    def __init__(self, net: Network, weights: Weights, target: Target) -> None:
        self.net, self.device, self.dtype = net, target.device, target.dtype
        steps, self._outputs = fuse(net)
        self._tasks = plan(net, steps, self._outputs, weights, target)
        self._sample = channels_first(net.input.shape)
        self._finite_weights = _all_finite(weights)
        self._needs_finite = any(task.needs_finite for task in self._tasks)
        self._uses_torch = any(isinstance(task, TorchStep) for task in self._tasks)
        self._interleave = len(self._sample) == 3 and all(isinstance(task, TorchStep) for task in self._tasks)
        last_reader = {name: index for index, task in enumerate(self._tasks) for name in task.inputs}
        self._spent: list[list[str]] = [[] for _ in self._tasks]
        for name in last_reader.keys() - self._outputs:
            self._spent[last_reader[name]].append(name)
        self._views = {INPUT}  # values that may share the caller's memory
        for step in steps:
            if step.head.layer.family in ("layout", "pooling") and step.inputs[0] in self._views:
                self._views.add(step.output)
        self._run = Graphs(self._forward, self.device) if self.device.type == "cuda" else self._forward

    def __call__(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        if (_forked and torch.get_num_threads() > 1) or self._uses_torch:
            with self._isolated():
                outputs = self._answer(x)
        else:
            outputs = self._answer(x)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def plan(self, batch: int = 1) -> Plan:
        """Which layers run as one step, and with which kernels, for a batch of this size. Print it."""
        return Plan([choice for task in self._tasks for choice in task.choices(batch, self._finite_weights)])

    def __repr__(self) -> str:
        return f"<Optimized {self.net.name}: {str(self.dtype).removeprefix('torch.')} on {self.device}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and its kernels hold addresses

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "an optimized model is made for this process: pickle the network and weights, and optimize again"
        )

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        with ExitStack() as stack:
            if torch.amp.is_autocast_available(self.device.type) and torch.is_autocast_enabled(self.device.type):
                stack.enter_context(torch.autocast(self.device.type, enabled=False))
            if _forked:  # OpenMP would wait for the parent's threads, which did not come along
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            yield

    def _answer(self, x: Tensor) -> list[Tensor]:
        if not isinstance(x, Tensor):
            raise CallError(f"an optimized model takes a tensor, not a {type(x).__name__}: use torch.as_tensor(x)")
        if x.shape[1:] != self._sample:
            check_batch(tuple(x.shape), self.net.input)
        if x.dtype != torch.float32 or x.device != self.device or x.requires_grad:
            if not x.is_floating_point():
                raise CallError(f"the input is {x.dtype}, but the model takes floats: scale it as in training")
            x = x.detach().to(self.device, torch.float32)
        if not x.shape[0]:
            return [x.new_empty(0, *channels_first(shape)) for shape in self.net.output_shapes]
        # The norm also overflows for inputs so large that a layer might.
        finite = self._finite_weights and (not self._needs_finite or math.isfinite(torch.linalg.vector_norm(x)))
        outputs = self._run(x, finite)
        return [y.clone() if name in self._views else y for name, y in zip(self._outputs, outputs, strict=True)]

    def _forward(self, x: Tensor, finite: bool) -> list[Tensor]:
        if self._interleave or self.dtype != torch.float32:
            x = x.to(self.dtype, memory_format=torch.channels_last if self._interleave else torch.preserve_format)
        values = {INPUT: x}
        for task, spent in zip(self._tasks, self._spent, strict=True):
            values.update(zip(task.outputs, task([values[name] for name in task.inputs], finite), strict=True))
            for name in spent:
                del values[name]
        return [values[name].float().contiguous() for name in self._outputs]


def _all_finite(weights: Weights) -> bool:
    with np.errstate(all="ignore"):
        return all(
            np.isfinite(np.vdot(array, array)) and not (name.endswith(".running_var") and array.min() < 0)
            for name, array in weights.items()
        )
