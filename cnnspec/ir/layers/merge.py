"""Layers with several inputs."""

from math import prod
from typing import Literal

from cnnspec.diagnostics import Mistake
from cnnspec.diagnostics.wording import listed
from cnnspec.ir.layers.base import Facts, Layer
from cnnspec.ir.shapes import Shape, plane, show
from cnnspec.ir.window import ceil_div


class Merge(Layer):
    family = "merge"

    def resolve(self, /, *shapes: Shape) -> Facts:
        raise NotImplementedError

    def _mismatch(self, need: str, shapes: tuple[Shape, ...]) -> Mistake:
        message = f"{self.kind} needs {need}, but got {listed(map(show, shapes))}"
        return Mistake("merge-mismatch", message, self._way_out(shapes))

    def _way_out(self, shapes: tuple[Shape, ...]) -> str:
        if len(set(map(len, shapes))) > 1:
            return "flatten the image, or reshape the vector"
        ordered = sorted(shapes, key=lambda shape: (-prod(plane(shape)), shape[-1]))
        source, target = ordered[0], ordered[-1]
        if len(source) == 1:
            return f"bring the {show(source)} to {show(target)} with fc({target[0]})"
        if plane(source) == plane(target):
            return f"bring the {show(source)} to {show(target)} with conv({target[-1]}, 1)"
        stride = round(source[0] / target[0])
        if stride > 1 and (ceil_div(source[0], stride), ceil_div(source[1], stride)) == plane(target):
            smaller = f"conv({target[-1]}, 1, stride={stride})"
            return f"bring the {show(source)} to {show(target)} with {smaller}, or upsample the other"
        return f"use padding=same and equal strides in every branch, or crop({show(plane(target))}) the larger one"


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
