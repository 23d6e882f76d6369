"""How far one model's results are from another's. A NaN, an infinity or another shape is infinitely far."""

import math
from typing import Any, NamedTuple

import numpy as np

from cnnspec.backends.numpy.views import Array


class Difference(NamedTuple):
    error: float
    """The norm of the difference, over the norm of what was expected."""
    detail: str
    """Where they differ most, in words."""


def as_arrays(result: Any) -> list[Array]:
    """What a model returned, as one array for each output."""
    outputs = result if isinstance(result, tuple | list) else [result]
    return [np.asarray(y.numpy(force=True) if hasattr(y, "detach") else y) for y in outputs]


def relative_error(got: Any, want: Any) -> float:
    """The worst error among the outputs of two models: arrays, tensors, or tuples of them."""
    ours, theirs = as_arrays(want), as_arrays(got)
    if len(ours) != len(theirs):
        return math.inf
    return max(compare(*pair).error for pair in zip(theirs, ours, strict=True))


def compare(got: Array, want: Array, least_scale: float = 0.0) -> Difference:
    """`least_scale` stands in for the size of `want`'s values where they are smaller, as when a sum cancels."""
    if got.shape != want.shape:
        return Difference(math.inf, f"it has shape {list(got.shape)}, not {list(want.shape)}")
    for array, whose in ((want, "the reference"), (got, "it")):
        if not (finite := np.isfinite(array)).all():
            place = _place(finite.argmin(), array)
            return Difference(math.inf, f"{whose} has {array[place]} at {list(place)}")
    gaps = np.abs(np.subtract(got, want, dtype=np.float64))
    if not gaps.any():
        return Difference(0.0, "they are equal")
    place, scale = _place(gaps.argmax(), gaps), max(root_mean_square(want), least_scale)
    detail = f"at {list(place)} it has {got[place]:.9g}, not {want[place]:.9g}"
    return Difference(root_mean_square(gaps) / scale if scale else math.inf, detail)


def root_mean_square(values: Array) -> float:
    """Scaled first, so that no square overflows or vanishes."""
    largest = float(max(values.max(initial=0), -values.min(initial=0)))
    if not 0 < largest < math.inf:
        return largest
    scaled = np.divide(values, largest, dtype=np.float64).ravel("K")
    return largest * math.sqrt(scaled @ scaled / scaled.size)


def _place(index: np.intp, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(index, array.shape)))
