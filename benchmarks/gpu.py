"""`optimize` on a GPU in true float32: at batch 1 against eager PyTorch, and at 256 against `max-autotune` too."""

from collections.abc import Iterable
from functools import partial

import torch

import cnnspec
from benchmarks.harness import Row, race
from benchmarks.peers import SUITE, Model, Runner, with_mean
from cnnspec.backends.torch import true_float32


def finished(run: Runner, x: torch.Tensor) -> None:
    run(x)
    torch.cuda.synchronize()


def cases(size: int) -> Iterable[Row]:
    for name in SUITE:
        model = Model.from_zoo(name)
        runners = {"optimize": cnnspec.optimize(model.net, model.weights, device="cuda"), "eager": model.eager().cuda()}
        if size > 1:
            runners["torch.compile"] = model.compiled("cuda", mode="max-autotune")
        x = model.batch(size).cuda()
        with torch.inference_mode(), true_float32():
            errors = [model.error(run, x) for run in runners.values()]
            times = race({key: partial(finished, run, x) for key, run in runners.items()})
        yield Row(f"{name}, batch {size}", times, notes={"error": f"{errors[0]:.0e}"})


def run() -> Iterable[Row]:
    if not torch.cuda.is_available():
        print("\nSkipped: there is no GPU.")
        return
    torch.backends.cudnn.benchmark = True  # for the peers, as `optimize` has it
    for size in (1, 256):
        yield from with_mean(cases(size))
