"""`optimize` on networks that played no part in tuning it; the last five are imported from torchvision."""

from collections.abc import Iterable

import torchvision

import cnnspec
from benchmarks.harness import Row
from benchmarks.peers import Model, with_mean
from cnnspec.verify import lively_weights

ZOO = ("googlenet", "unet")
IMPORTED = ("densenet121", "efficientnet_b0", "mobilenet_v3_large", "resnext50_32x4d", "convnext_tiny")


def imported(name: str) -> Model:
    text, _ = cnnspec.from_torch(torchvision.models.get_model(name).eval(), input="224x224x3")
    net = cnnspec.loads(text)
    return Model(name, net, lively_weights(net, 0))


def cases() -> Iterable[Row]:
    for name in (*ZOO, *IMPORTED):
        model = Model.from_zoo(name) if name in ZOO else imported(name)
        fast = cnnspec.optimize(model.net, model.weights)
        yield model.race({"optimize": fast, "eager": model.eager(), "ONNX Runtime": model.onnx_runtime()}, size=1)


def run() -> Iterable[Row]:
    return with_mean(cases())
