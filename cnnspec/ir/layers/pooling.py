"""Layers that summarise a window, or a whole map, in one number."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cnnspec.diagnostics import Mistake
from cnnspec.ir.layers.base import Facts, Layer, whole_plane
from cnnspec.ir.layers.options import NO_PADDING, Flag, Padding, Pair
from cnnspec.ir.layers.sliding import same_pins_size, slid_plane, slide
from cnnspec.ir.shapes import Shape
from cnnspec.ir.window import Reach


class Pool(Layer):
    """The options that `maxpool` and `avgpool` share."""

    family = "pooling"
    positional = ("kernel",)

    kernel: Pair = Field(description="the window's height and width")
    stride: Pair = Field(
        default_factory=lambda given: given.get("kernel"),
        description="how far the window moves; by default, the kernel",
    )
    padding: Padding = Field(default=NO_PADDING, description="a border, smaller than the kernel on each side")
    ceil: Flag = Field(default=False, description="keeps a last window that hangs over the edge")

    @model_validator(mode="after")
    def _every_window_meets_the_input(self) -> Self:
        if self.padding == "same":
            if self.ceil:
                raise Mistake("option-conflict", "padding=same already rounds the size up", "drop ceil=true")
            return self
        for kernel, sides in zip(self.kernel, self.padding, strict=True):
            if max(sides) >= kernel:
                raise Mistake(
                    "padding-too-large",
                    f"a padding of {max(sides)} leaves a window of {kernel} with nothing to pool",
                    f"pool padding is smaller than the kernel: use at most {kernel - 1}",
                )
        return self

    def resolve(self, shape: Shape, /) -> Facts:
        channels = self.image(shape)[2]
        windows = slide(shape, self.kernel, self.stride, self.padding, ceil=self.ceil)
        return Facts(
            (*slid_plane(windows, shape), channels),
            windows=windows,
            reach=tuple(window.reach for window in windows),
            pins_size=same_pins_size(self.padding, windows),
        )


class MaxPool(Pool):
    """The largest value in each window. Padding never wins."""

    kind: Literal["maxpool"] = "maxpool"


class AvgPool(Pool):
    """The mean of each window. What hangs over the edge under `ceil` never counts."""

    kind: Literal["avgpool"] = "avgpool"
    count_padding: Flag = Field(
        default_factory=lambda given: given.get("padding") != "same",
        description="counts the padding's zeros in the mean; by default true, except under `same`",
    )


class GlobalPool(Layer):
    family = "pooling"

    def resolve(self, shape: Shape, /) -> Facts:
        return Facts((1, 1, self.image(shape)[2]), reach=whole_plane(shape))


class GlobalAvgPool(GlobalPool):
    """The mean of each channel, as 1x1xC."""

    kind: Literal["global_avgpool"] = "global_avgpool"


class GlobalMaxPool(GlobalPool):
    """The largest value of each channel, as 1x1xC."""

    kind: Literal["global_maxpool"] = "global_maxpool"


class AdaptiveAvgPool(Layer):
    """Averages to a fixed size: of `m` outputs from `n`, output `i` covers `floor(i*n/m)` up to `ceil((i+1)*n/m)`."""

    family = "pooling"
    positional = ("size",)

    kind: Literal["adaptive_avgpool"] = "adaptive_avgpool"
    size: Pair = Field(description="the output's height and width")

    def resolve(self, shape: Shape, /) -> Facts:
        *sizes, channels = self.image(shape)
        reach = tuple(Reach(n, 0, n - 1, m) for n, m in zip(sizes, self.size, strict=True))
        return Facts((*self.size, channels), reach=reach)
