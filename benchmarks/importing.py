"""`from_torch`, with both of its checks, against `torch.onnx.export` to a file; and `from_onnx` on that file."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torchvision

import cnnspec
from benchmarks.harness import Row, race

MODELS = ("resnet50", "mobilenet_v2")


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    for name in MODELS:
        module, x = torchvision.models.get_model(name).eval(), torch.randn(1, 3, 224, 224)
        with TemporaryDirectory() as folder:
            export = partial(torch.onnx.export, module, (x,), verbose=False)
            contenders = {
                "from_torch": partial(cnnspec.from_torch, module, "224x224x3"),
                "torch.onnx.export": partial(export, Path(folder, "new.onnx"), dynamo=True),
                "with dynamo=False": partial(export, Path(folder, "old.onnx"), dynamo=False),
                "from_onnx": partial(cnnspec.from_onnx, Path(folder, "new.onnx")),
            }
            yield Row(name, race(contenders, rounds=3))
