"""What in an image excited a unit: the deconvnet of Zeiler and Fergus (2014).

One unit's signal runs back to the pixels. A convolution is transposed, a max pool sends the signal to where the maximum
was, and a ReLU rectifies it. Layers that the paper lacks are transposed if they are linear, and passed over if not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple, assert_never

import numpy as np

from cnnspec.backends.numpy import NumpyModel, apply_layer
from cnnspec.backends.numpy.convolution import conv, deconv
from cnnspec.backends.numpy.pooling import bilinear
from cnnspec.backends.numpy.views import Array, patches, per_channel
from cnnspec.explore.filters import kernels_of
from cnnspec.ir import INPUT, Node, Shape, layers
from cnnspec.ir.shapes import channels_first
from cnnspec.ir.window import Reach

_RECTIFIERS = layers.Relu | layers.Relu6 | layers.LeakyRelu | layers.Elu | layers.Gelu | layers.Silu | layers.Hardswish


class Unit(NamedTuple):
    channel: int
    row: int
    column: int


class Deconvnet:
    """The way back through a network for one image.

    With `guided`, a ReLU also stops the signal where it was off for this image (Springenberg and others, 2015).
    """

    def __init__(self, model: NumpyModel, forward: Mapping[str, Array], guided: bool = False) -> None:
        """`forward` is `model.activations` of a batch of one."""
        self.net, self.weights, self.forward, self.guided = model.net, model.weights, forward, guided
        self._remembered: dict[str, Array] = {}

    def project(self, name: str, units: Sequence[Unit]) -> Array:
        """(C, H, W) in the input's pixels, from a 1 at these units of the layer `name`."""
        seed = np.zeros((1, *self.net.shapes[name]), np.float32).transpose(0, 3, 1, 2)
        for unit in units:
            seed[0, *unit] = 1
        signals = {name: seed}
        for node in reversed(self.net.layers):
            if node.name in signals:
                for source, signal in self._back(node, signals.pop(node.name)):
                    signals[source] = signals[source] + signal if source in signals else signal
        return np.asarray(signals[INPUT][0])

    def _back(self, node: Node, signal: Array) -> list[tuple[str, Array]]:
        layer = node.layer
        if isinstance(layer, layers.Add):
            return [(name, signal) for name in node.inputs]
        if isinstance(layer, layers.Concat):
            edges = np.cumsum([shape[-1] for shape in node.input_shapes[:-1]])
            return list(zip(node.inputs, np.split(signal, edges, axis=1), strict=True))
        if isinstance(layer, layers.Mul):  # A factor for each channel is a gate: it scales the signal and gets none.
            factors = [self.forward[name] for name in node.inputs]
            return [
                (name, apply_layer(node, {}, signal, *factors[:index], *factors[index + 1 :]))
                for index, name in enumerate(node.inputs)
                if node.input_shapes[index] == node.shape
            ]
        return [(node.inputs[0], self._back_through_one(node, signal))]

    def _back_through_one(self, node: Node, signal: Array) -> Array:
        layer, shape = node.layer, node.input_shapes[0]
        y: Array
        match layer:
            case layers.Conv() | layers.Filter():
                y = _transposed(node, *kernels_of(node, self.weights), signal)
            case layers.Deconv():
                (rows, cols), (weight, groups) = node.facts.windows, kernels_of(node, self.weights)
                y = conv(signal, weight.astype(signal.dtype, copy=False), rows, cols, groups)[
                    ..., : shape[0], : shape[1]
                ]
            case layers.Fc():
                y = (signal @ self.weights[f"{node.name}.weight"]).reshape(-1, *channels_first(shape))
            case layers.AvgPool() | layers.GlobalAvgPool() | layers.AdaptiveAvgPool():
                down, across = map(_averaging, node.facts.reach, node.shape, shape)
                counted = apply_layer(node, {}, np.ones((1, 1, *shape[:2]), signal.dtype))  # Below 1 beside padding.
                y = down.T @ (signal * counted) @ across
            case layers.Upsample() if layer.mode == "bilinear":
                down, across = (
                    bilinear(np.eye(size, dtype=signal.dtype)[None, None], (factor, 1), layer.align_corners)[0, 0]
                    for size, factor in zip(shape, layer.factor, strict=False)
                )
                y = down.T @ signal @ across
            case layers.MaxPool() | layers.GlobalMaxPool() | layers.layout.Layout():
                y = _scattered(signal, self._sources(node), shape)
            case layers.BatchNorm() | layers.Scale() | layers.Normalize():
                y = signal * per_channel(self._slopes(node), signal)
            case layers.GroupNorm() | layers.LayerNorm():
                y = signal * per_channel(self.weights.get(f"{node.name}.weight", 1), signal)
            case layers.Activation() if isinstance(layer, _RECTIFIERS):
                y = np.maximum(signal, 0)
                if self.guided:
                    y *= self.forward[node.name] > 0
            case layers.Activation() | layers.Lrn() | layers.Dropout() | layers.Merge():
                y = signal
            case _:
                assert_never(layer)
        return y

    def _slopes(self, node: Node) -> Array:
        """Of a layer that shifts and scales each channel."""
        if node.name not in self._remembered:
            at_zero, at_one = apply_layer(node, self.weights, np.arange(2.0)[:, None].repeat(node.shape[-1], 1))
            self._remembered[node.name] = at_one - at_zero
        return self._remembered[node.name]

    def _sources(self, node: Node) -> Array:
        """For a layer that only copies values: which input each output is, counted from 1, or 0 for padding."""
        if node.name not in self._remembered:
            shape, x = node.input_shapes[0], self.forward[node.inputs[0]]
            numbers = np.moveaxis(np.arange(1.0, prod(shape) + 1).reshape(1, *shape), -1, 1)
            if node.layer.family == "pooling":
                if node.facts.windows:
                    rows, cols = node.facts.windows
                    x, numbers = patches(x, rows, cols, -np.inf), patches(numbers, rows, cols, 0)
                candidates = (*x.shape[:2], *node.shape[:2], -1)
                switches = x.reshape(candidates).argmax(-1, keepdims=True)
                numbers = np.take_along_axis(numbers.reshape(candidates), switches, -1)[..., 0]
            else:
                numbers = apply_layer(node, {}, numbers)
            self._remembered[node.name] = np.moveaxis(numbers, 1, -1).astype(np.intp).ravel()
        return self._remembered[node.name]


def _transposed(node: Node, weight: Array, groups: int, signal: Array) -> Array:
    """A convolution's transpose. The signal is zero outside a receptive field, so only its live part is multiplied."""
    shape, windows = node.input_shapes[0], node.facts.windows
    y = np.zeros((1, *shape), signal.dtype).transpose(0, 3, 1, 2)
    live = signal[0].any(0)
    if not live.any():
        return y
    read, written, kept = [], [], []
    for axis, window in enumerate(windows):
        first, last = np.flatnonzero(live.any(1 - axis))[[0, -1]].tolist()
        start, end = window.reach.behind(first, last)
        low, high = np.clip([start, end + 1], 0, shape[axis]).tolist()
        read.append(slice(first, last + 1))
        written.append(slice(low, high))
        kept.append(slice(low - start, high - start))
    rows, cols = (replace(window, pad=(0, 0)) for window in windows)
    painted = deconv(signal[:, :, *read], weight.astype(signal.dtype, copy=False), rows, cols, groups, (0, 0))
    y[:, :, *written] = painted[:, :, *kept]
    return y


def _scattered(signal: Array, sources: Array, shape: Shape) -> Array:
    total = np.zeros(1 + prod(shape), signal.dtype)
    np.add.at(total, sources, np.moveaxis(signal, 1, -1).ravel())
    return np.moveaxis(total[1:].reshape(1, *shape), -1, 1)


def _averaging(reach: Reach, outputs: int, inputs: int) -> Array:
    """(outputs, inputs): the mean of what each output covers along one axis."""
    first, last = np.array([reach.behind(output, output) for output in range(outputs)]).T[..., None]
    covered = (first <= np.arange(inputs)) & (np.arange(inputs) <= last)
    return np.asarray(covered / covered.sum(1, keepdims=True), np.float32)
