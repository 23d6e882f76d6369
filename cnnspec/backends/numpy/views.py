"""Ways of looking at an array that several layers share.

Axes are always (N, C, H, W). In memory the channels lie last where there is a choice, because a window's values are
then a few long runs. That is only for speed: every layer takes any layout.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from cnnspec.ir import Window

Array: TypeAlias = NDArray[Any]


def blank(like: Array, samples: int, channels: int, height: int, width: int) -> Array:
    """An unfilled (N, C, H, W) array of the same type, with its channels last in memory."""
    return np.empty((samples, height, width, channels), like.dtype).transpose(0, 3, 1, 2)


def packed(x: Array, order: tuple[int, ...] = (0, 2, 3, 1)) -> Array:
    """A copy whose four axes lie in memory in this order. A vector or a matrix is returned as it is."""
    return x.transpose(order).copy().transpose(np.argsort(order).tolist()) if x.ndim == 4 else x


def per_channel(values: ArrayLike, x: Array) -> Array:
    """One value for each channel, shaped and typed to broadcast over `x`."""
    row = np.asarray(values, x.dtype).reshape(1, -1)
    # Written out along the width, so that NumPy's inner loop is a whole row of the image and not one pixel.
    return row.repeat(x.shape[3], axis=0).T[:, None] if x.ndim == 4 else row


def grouped(x: Array, groups: int) -> Array:
    """(N, C, ...) -> (N, G, C/G, ...)."""
    return x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])


def bordered(x: Array, rows: tuple[int, int], cols: tuple[int, int], fill: float) -> Array:
    """`np.pad` with a constant, but keeping the channels last."""
    if not any((*rows, *cols)):
        return x
    samples, channels, height, width = x.shape
    top, bottom, left, right = rows[0], rows[0] + height, cols[0], cols[0] + width
    y = blank(x, samples, channels, bottom + rows[1], right + cols[1])
    y[:, :, :top] = y[:, :, bottom:] = y[..., :left] = y[..., right:] = fill
    y[:, :, top:bottom, left:right] = x
    return y


def patches(x: Array, rows: Window, cols: Window, fill: float) -> Array:
    """(N, C, H, W) -> (N, C, H', W', kh, kw), as a view. `fill` stands in the padding, and past it under `ceil`."""
    x = bordered(x, _border(rows, x.shape[2]), _border(cols, x.shape[3]), fill)
    everywhere = sliding_window_view(x, (rows.extent, cols.extent), axis=(2, 3))
    view: Array = everywhere[:, :, :: rows.stride, :: cols.stride, :: rows.dilation, :: cols.dilation]
    return view


def _border(window: Window, size: int) -> tuple[int, int]:
    return window.pad[0], window.pad[1] + window.overhang(size)


def mean(x: Array, axes: int | tuple[int, ...]) -> Array:
    """Summed in float64: along strided axes NumPy adds one by one, and a float32 sum drifts on a large map."""
    return np.asarray(x.mean(axes, np.float64, keepdims=True), x.dtype)
