"""From a front end's graph to a checked spec that computes what the source does."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from pydantic import ValidationError

from cnnspec.backends.numpy import apply_layer
from cnnspec.checker import loads
from cnnspec.data.weights import Weights, load_weights
from cnnspec.diagnostics import CallError, Mistake
from cnnspec.diagnostics.wording import listed
from cnnspec.importers.graph import Array, Constant, Graph
from cnnspec.importers.tidying import tidy
from cnnspec.importers.writing.text import Writer
from cnnspec.ir import Input, Network, Shape
from cnnspec.verify import compare, lively_input, lively_weights
from cnnspec.verify.lively import run_layers

TOLERANCE = 1e-4
_TIMES_ROUNDING = 10


class Source(Protocol):
    graph: Graph

    def run(self, x: Array, replaced: Mapping[Hashable, Array]) -> list[Array]:
        """The source's outputs for an NCHW batch, with other numbers in the slots that `replaced` names."""


class Imported(NamedTuple):
    text: str
    weights: Weights
    net: Network
    error: float
    """The largest relative difference from the source that the check met."""
    notes: list[str]


def convert(source: Source, name: str | None = None, **statistics: float | Sequence[float] | None) -> Imported:
    """`statistics` are the `mean` and `std` of the spec's `input`."""
    graph = source.graph
    graph.raise_problems()
    graph.name = name or graph.name
    given = graph.statistics | {key: value for key, value in statistics.items() if value is not None}
    tidy(graph)
    writer = Writer(graph, _input(graph.input.shape, given))
    net = loads(text := writer.text())
    nodes = [node for node in net.layers if node.kind != "identity"]
    constants = {
        f"{node.name}.{key}": weight
        for node, op in zip(nodes, writer.ops, strict=True)
        for key, weight in op.weights.items()
    }
    if broken := [key for key, weight in constants.items() if not np.isfinite(weight.array).all()]:
        raise CallError(f"cannot import {graph.name}: there are NaNs or infinities in {listed(broken)}")
    if renamed := _renamed(constants):
        graph.notes.append(f"The source's checkpoints need their entries renamed, such as {renamed}.")
        text = writer.text()
    weights = load_weights(net, {key: weight.array for key, weight in constants.items()})
    error = _check(source, net, weights, constants)
    weights = {key: array if array.flags.writeable else array.copy() for key, array in weights.items()}
    return Imported(text, weights, net, error, graph.notes)


def _renamed(constants: dict[str, Constant]) -> str:
    """One entry of a PyTorch `state_dict` that does not load under its own name, if there is any."""
    for key, weight in constants.items():
        path = key.rpartition(".")[0]
        is_alone = weight.name == path and f"{path}.bias" not in constants
        if weight.learned and weight.name not in ("", key) and not is_alone:
            return f"{weight.name} to {key}"
    return ""


def _input(shape: Shape, statistics: dict[str, Any]) -> Input:
    try:
        return Input.model_validate({"shape": shape, **statistics})
    except (ValidationError, Mistake) as error:
        raise CallError(f"mean and std take one number or {shape[-1]}, and std is above 0") from error


def _check(source: Source, net: Network, weights: Weights, constants: dict[str, Constant]) -> float:
    """Twice: with the source's weights, and with lively ones in both models.

    Under fresh weights the signal may die out, or a residual branch be zero, and then any spec would pass.
    """
    x = lively_input(net, samples=2)
    errors = [_compare(net, weights, x, _run(source, x, {}), "its own weights")]
    if slots := {key: weight for key, weight in constants.items() if weight.slot is not None}:
        lively = weights | {key: array for key, array in lively_weights(net).items() if key in slots}
        replaced = {weight.slot: weight.restore(lively[key]) for key, weight in slots.items()}
        errors.append(_compare(net, lively, x, _run(source, x, replaced), "random weights"))
    return max(errors)


def _run(source: Source, x: Array, replaced: Mapping[Hashable, Array]) -> list[Array]:
    """As one batch, to see whether the source mixes samples; one by one if it was written for a single sample."""
    try:
        return source.run(x, replaced)
    except CallError:
        runs = [source.run(sample[None], replaced) for sample in x]
        return [np.stack(results) for results in zip(*runs, strict=True)]


def _compare(net: Network, weights: Weights, x: Array, theirs: list[Array], under: str) -> float:
    def run(batch: Array) -> list[Array]:
        return run_layers(net, batch, lambda node, *inputs: apply_layer(node, weights, *inputs))

    ours, worst = run(x), 0.0
    for position, (got, want) in enumerate(zip(ours, theirs, strict=True)):
        want = want.reshape(got.shape) if want.squeeze().shape == got.squeeze().shape else want
        error, detail = compare(got, want)
        if error > TOLERANCE:  # Some networks magnify float32's own rounding beyond the tolerance.
            exact = run(x.astype(np.float64))[position]
            error, rounding = min(error, compare(exact, want).error), compare(got, exact).error
            if error > TOLERANCE and not error <= _TIMES_ROUNDING * rounding < 0.1:
                raise CallError(
                    f"cannot import {net.name}: with {under}, the spec's output {position + 1} differs from the "
                    f"source's by {error:.1e} on a batch of two ({detail}). "
                    "A spec cannot mix samples, or depend on how many there are."
                )
        worst = max(worst, error)
    return worst
