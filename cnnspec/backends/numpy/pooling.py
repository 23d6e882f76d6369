"""Layers that summarise or interpolate along the height and the width."""

import numpy as np

from cnnspec.backends.numpy.views import Array, mean, patches
from cnnspec.ir import Window
from cnnspec.ir.window import ceil_div

_POINT = Window(1)


def _pool(combine: np.ufunc, x: Array, rows: Window, cols: Window, fill: float) -> Array:
    """Down the rows and then along the columns: kh + kw passes in place of kh * kw."""
    for windows in ((rows, _POINT), (_POINT, cols)):
        view = patches(x, *windows, fill)
        first, *others = (view[..., i, j] for i, j in np.ndindex(view.shape[4:]))
        x = first.copy("K")
        for tap in others:
            combine(x, tap, out=x)
    return x


def maxpool(x: Array, rows: Window, cols: Window) -> Array:
    """Fills with -inf: zero would beat negative inputs."""
    return _pool(np.maximum, x, rows, cols, fill=-np.inf)


def avgpool(x: Array, rows: Window, cols: Window, count_padding: bool) -> Array:
    counts = np.outer(_counted(rows, x.shape[2], count_padding), _counted(cols, x.shape[3], count_padding))
    return np.asarray(_pool(np.add, x, rows, cols, fill=0) / counts.astype(x.dtype))


def _counted(window: Window, size: int, count_padding: bool) -> Array:
    """How many entries count in each window along one axis. Overhang never does."""
    starts = np.arange(window.positions(size)) * window.stride - window.pad[0]
    low, high = (-window.pad[0], size + window.pad[1]) if count_padding else (0, size)
    return np.asarray(np.minimum(starts + window.kernel, high) - np.maximum(starts, low))


def adaptive_avgpool(x: Array, size: tuple[int, int]) -> Array:
    """Of m outputs from n inputs, output i is the mean from floor(i*n/m) up to ceil((i+1)*n/m)."""
    for axis, m in enumerate(size, start=2):
        n = x.shape[axis]
        if m != n:
            spans = (range(i * n // m, ceil_div((i + 1) * n, m)) for i in range(m))
            x = np.concatenate([mean(x.take(span, axis), axis) for span in spans], axis)
    return x


def nearest(x: Array, factor: tuple[int, int]) -> Array:
    return x.transpose(0, 2, 3, 1).repeat(factor[1], 2).repeat(factor[0], 1).transpose(0, 3, 1, 2)


def bilinear(x: Array, factor: tuple[int, int], align_corners: bool) -> Array:
    """Along each axis in turn, an output lies between two inputs and mixes them by its distance."""
    x = x.transpose(0, 2, 3, 1)
    for axis, times in enumerate(factor, start=1):
        size = x.shape[axis]
        if align_corners:
            source = np.linspace(0, size - 1, size * times)
        else:
            source = np.clip((np.arange(size * times) + 0.5) / times - 0.5, 0, size - 1)
        before = source.astype(int)
        share = (source - before).astype(x.dtype).reshape(-1, *(1,) * (3 - axis))
        x = (1 - share) * x.take(before, axis) + share * x.take(before + 1, axis, mode="clip")
    return x.transpose(0, 3, 1, 2)
