"""Layers with several inputs."""

from math import prod
from typing import Literal

from cnnspec.diagnostics import Mistake
from cnnspec.diagnostics.wording import listed
from cnnspec.ir.layers.base import Facts, Layer
from cnnspec.ir.shapes import Shape, plane, show


class Merge(Layer):
    family = "merge"

    def resolve(self, /, *shapes: Shape) -> Facts:
        raise NotImplementedError

    def _mismatch(self, need: str, shapes: tuple[Shape, ...]) -> Mistake:
        first, last = shapes[0], next(shape for shape in reversed(shapes) if shape != shapes[0])
        if len(set(map(len, shapes))) > 1:
            way_out = "flatten the image, or reshape the vector"
        elif len(set(map(plane, shapes))) > 1:
            way_out = "give every branch the same stride and padding=same, or crop or upsample one to match"
        elif len(first) == 3:
            way_out = f"project one to the other's channels, with conv({first[-1]}, 1) or conv({last[-1]}, 1)"
        else:
            way_out = f"project one to the other's length, with fc({first[-1]}) or fc({last[-1]})"
        return Mistake("merge-mismatch", f"{self.kind} needs {need}, but got {listed(map(show, shapes))}", way_out)


class Add(Merge):
    """The sum of outputs of one shape."""

    in_place = True

    kind: Literal["add"] = "add"

    def resolve(self, /, *shapes: Shape) -> Facts:
        if len(set(shapes)) > 1:
            raise self._mismatch("equal shapes", shapes)
        return Facts(shapes[0])


class Mul(Merge):
    """The product of outputs of one shape. Beside an image, a 1x1xC or a vector of C scales each channel."""

    in_place = True

    kind: Literal["mul"] = "mul"

    def resolve(self, /, *shapes: Shape) -> Facts:
        largest = max(shapes, key=lambda shape: (prod(plane(shape)), len(shape)))
        if not set(shapes) <= {largest, (1, 1, largest[-1]), largest[-1:]}:
            raise self._mismatch("equal shapes, or one factor for each channel", shapes)
        return Facts(largest)


class Concat(Merge):
    """Joins outputs along their channels, in the order written."""

    kind: Literal["concat"] = "concat"

    def resolve(self, /, *shapes: Shape) -> Facts:
        if len({shape[:-1] for shape in shapes}) > 1:
            raise self._mismatch("equal heights and widths", shapes)
        return Facts((*shapes[0][:-1], sum(shape[-1] for shape in shapes)))
