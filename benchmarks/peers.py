"""A model with revealing weights, and the same model in the other tools."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch

import cnnspec
from benchmarks.harness import Row, race, relative_error
from cnnspec.data.weights import Weights
from cnnspec.verify import lively_input, lively_weights

Runner = Callable[[torch.Tensor], Any]


@dataclass
class Model:
    name: str
    net: cnnspec.Network
    weights: Weights

    @classmethod
    def from_zoo(cls, name: str) -> Self:
        net = cnnspec.load(f"zoo:{name}")
        return cls(name, net, lively_weights(net, 0))

    @cached_property
    def reference(self) -> np.ndarray:
        """The answer for the sample that every batch starts with, from NumPy in float64."""
        return cnnspec.to_numpy(self.net, self.weights)(self.batch(1).double().numpy())

    def batch(self, size: int) -> torch.Tensor:
        samples = np.concatenate([lively_input(self.net, 1, seed) for seed in range(size)])
        return torch.from_numpy(samples).float()

    def eager(self) -> torch.nn.Module:
        return cnnspec.to_torch(self.net, self.weights).eval()

    def compiled(self, device: str = "cpu", **options: Any) -> Runner:
        from torch._inductor import config

        torch.compiler.reset()
        config.freezing = True
        return torch.compile(self.eager().to(device), dynamic=False, **options)

    def onnx_runtime(self) -> Runner:
        """With its default options, which turn on every optimization."""
        import onnxruntime

        from cnnspec.backends.onnx import save_onnx

        with TemporaryDirectory() as folder:
            save_onnx(self.net, self.weights, Path(folder, "model.onnx"))
            session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), providers=["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        return lambda x: session.run(None, {name: x.numpy()})[0]

    def error(self, run: Runner, x: torch.Tensor, limit: float = 1e-4) -> float:
        return relative_error(torch.as_tensor(run(x))[:1].cpu(), self.reference, limit)

    def race(self, runners: Mapping[str, Runner], size: int, rounds: int = 3) -> Row:
        """Checks every runner, and the first one on the whole batch against the second, then times them."""
        x, (ours, peer, *_) = self.batch(size), runners.values()
        with torch.inference_mode():
            errors = [self.error(run, x) for run in runners.values()]
            relative_error(ours(x), peer(x))
            times = race({name: partial(run, x) for name, run in runners.items()}, rounds)
        return Row(f"{self.name}, batch {size}", times, notes={"error": f"{errors[0]:.0e}"})


def with_mean(rows: Iterable[Row]) -> Iterable[Row]:
    """The rows, then their geometric mean."""
    seen = []
    for row in rows:
        seen.append(row)
        yield row
    means = {name: geometric_mean(row.figures[name] for row in seen) for name in seen[0].figures}
    yield Row("geometric mean", means, seen[0].unit, dict.fromkeys(seen[0].notes, ""))


SUITE = {
    "lenet5": (1, 256),
    "alexnet": (1, 16),
    "vgg16": (1, 16),
    "resnet18": (1, 16),
    "resnet50": (1, 16),
    "mobilenet_v2": (1, 16),
}
