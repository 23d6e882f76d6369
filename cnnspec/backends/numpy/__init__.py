"""The reference backend: every layer as a few lines of NumPy, in the float type of its input."""

from cnnspec.backends.numpy.lowering import apply_layer
from cnnspec.backends.numpy.model import NumpyModel, to_numpy

__all__ = ["NumpyModel", "apply_layer", "to_numpy"]
