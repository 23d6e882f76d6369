"""A network with its weights and an input, the float64 reference for them, and how close float32 has to come."""

import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from cnnspec.analysis.subnetwork import up_to
from cnnspec.backends.numpy import apply_layer, to_numpy
from cnnspec.backends.numpy.views import Array
from cnnspec.backends.torch import to_torch
from cnnspec.data.weights import Weights, WeightsLike, load_weights
from cnnspec.diagnostics.wording import counted
from cnnspec.ir import Network, Node
from cnnspec.verify.comparison import as_arrays, compare, root_mean_square
from cnnspec.verify.lively import lively_input, lively_weights, run_layers

FLOAT64_TOLERANCE = 1e-9
FLOAT32_TOLERANCE = 1e-4
LOOSEST_TOLERANCE = 0.05
_TIMES_ROUNDING = 30
_MOST_SAMPLES = 3
_MOST_MACS = 4 * 10**10
_MOST_ACTIVATIONS = 2**26


@dataclass(frozen=True)
class Result:
    """How one way of running a network compares with the reference."""

    error: float
    allowed: float
    detail: str = ""
    layer: str | None = None
    """The layer whose output differs: once a check is complete, the first one."""
    check: str = ""
    case: str | None = None
    """The smallest spec found that fails in the same way, with random weights from the same seed."""

    @property
    def ok(self) -> bool:
        return self.error <= self.allowed


@dataclass(frozen=True)
class Trial:
    net: Network
    weights: Weights
    x: Array
    seed: int
    device: torch.device

    @staticmethod
    def of(
        net: Network, weights: WeightsLike | None = None, seed: int = 0, device: torch.device | None = None
    ) -> "Trial":
        """Without weights, it makes lively ones. A large network gets fewer samples."""
        numbers = sum(map(math.prod, net.shapes.values()))
        samples = max(1, min(_MOST_SAMPLES, _MOST_MACS // max(1, net.macs), _MOST_ACTIVATIONS // numbers))
        arrays = lively_weights(net, seed) if weights is None else load_weights(net, weights)
        return Trial(net, arrays, lively_input(net, samples, seed), seed, device or torch.device("cpu"))

    def up_to(self, name: str) -> "Trial":
        net = up_to(self.net, [name])
        return replace(self, net=net, weights={key: self.weights[key] for key in net.state_shapes})

    @cached_property
    def reference(self) -> list[Array]:
        return as_arrays(to_numpy(self.net, self.weights)(self.x.astype(np.float64)))

    def judge(self, result: Any, samples: int | None = None, loosest: float = sys.float_info.max) -> Result:
        """Holds float32 outputs, for the first `samples` of the input or for all of it, against the reference."""
        outputs = as_arrays(result)
        if len(outputs) != len(self.reference):
            detail = f"it has {counted(len(outputs), 'output')}, not {len(self.reference)}"
            return Result(math.inf, FLOAT32_TOLERANCE, detail)
        results = []
        for index, (name, got, want) in enumerate(zip(self.net.outputs, outputs, self.reference, strict=True)):
            error, detail = compare(got, want[:samples], _scale(want))
            allowed = self._tolerances[index] if FLOAT32_TOLERANCE < error < math.inf else FLOAT32_TOLERANCE
            results.append(Result(error, min(allowed, loosest), detail, name))
        return worst(*results)

    @cached_property
    def _tolerances(self) -> list[float]:
        """Some networks magnify rounding, as a norm over two nearly equal values does, and no float32 code does better.

        Two runs show by how much: plain PyTorch, and the reference with one rounding error added to every layer.
        """
        random = np.random.default_rng(0)

        def noisy(node: Node, *inputs: Array) -> Array:
            y = apply_layer(node, self.weights, *inputs)
            return y + np.finfo(np.float32).eps * root_mean_square(y) * random.uniform(-1, 1, y.shape)

        with torch.no_grad():
            plain = as_arrays(to_torch(self.net, self.weights).eval()(torch.tensor(self.x)))
        tolerances = []
        for want, *runs in zip(self.reference, plain, run_layers(self.net, self.x.astype(float), noisy), strict=True):
            by_pytorch, by_noise = (_TIMES_ROUNDING * compare(y, want, _scale(want)).error for y in runs)
            # PyTorch's float32 is on trial too, so it cannot excuse just anything.
            tolerances.append(max(FLOAT32_TOLERANCE, min(by_pytorch, LOOSEST_TOLERANCE), by_noise))
        return tolerances


def _scale(want: Array) -> float:
    return root_mean_square(want) or 1.0


def worst(*results: Result) -> Result:
    return max(results, key=lambda result: result.error / result.allowed)
