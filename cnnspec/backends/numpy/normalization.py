"""Layers that shift and scale. `state` holds a layer's own weights, as `weight`, `bias` and so on."""

from collections.abc import Mapping

import numpy as np

from cnnspec.backends.numpy.views import Array, grouped, mean, per_channel
from cnnspec.ir.layers import Lrn


def add_bias(y: Array, state: Mapping[str, Array]) -> Array:
    """In place, so only for an array that the layer made."""
    if "bias" in state:
        y += per_channel(state["bias"], y)
    return y


def affine(x: Array, state: Mapping[str, Array]) -> Array:
    return add_bias(x * per_channel(state["weight"], x), state) if "weight" in state else x


def batchnorm(x: Array, state: Mapping[str, Array], eps: float) -> Array:
    """Subtracts the mean first: folding it into the shift would cancel digits where it is large."""
    y = x - per_channel(state["running_mean"], x)
    y *= per_channel(state.get("weight", 1) / np.sqrt(state["running_var"] + eps), x)
    return add_bias(y, state)


def standardised(x: Array, axes: tuple[int, ...], eps: float) -> Array:
    centred = x - mean(x, axes)
    centred /= np.sqrt(mean(centred**2, axes) + eps)
    return centred


def groupnorm(x: Array, groups: int, eps: float) -> Array:
    return standardised(grouped(x, groups), tuple(range(2, x.ndim + 1)), eps).reshape(x.shape)


def lrn(x: Array, layer: Lrn) -> Array:
    squares = x**2
    nearby = squares.copy("K")
    for distance in range(1, min(layer.size // 2, x.shape[1]) + 1):
        nearby[:, distance:] += squares[:, :-distance]
        nearby[:, :-distance] += squares[:, distance:]
    return np.asarray(x / (layer.k + layer.alpha / layer.size * nearby) ** layer.beta)
