"""The NumPy backend in float32, against ONNX's NumPy reference evaluator and eager PyTorch."""

from collections.abc import Iterator

from onnx.reference import ReferenceEvaluator

import cnnspec
from benchmarks.harness import Row
from benchmarks.peers import Model
from cnnspec.backends.onnx import to_onnx


def run() -> Iterator[Row]:
    model = Model.from_zoo("resnet18")
    ours, evaluator = cnnspec.to_numpy(model.net, model.weights), ReferenceEvaluator(to_onnx(model.net, model.weights))
    runners = {
        "to_numpy": lambda x: ours(x.numpy()),
        "ONNX's evaluator": lambda x: evaluator.run(None, {evaluator.input_names[0]: x.numpy()})[0],
        "eager": model.eager(),
    }
    yield model.race(runners, size=1, rounds=5)
