"""Layers that shift and scale, and dropout."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cnnspec.diagnostics import Mistake
from cnnspec.ir.layers.base import Facts, Layer, check_groups, check_per_channel, whole_plane
from cnnspec.ir.layers.options import Count, Deviations, Flag, Means, NonNegative, Number, Positive, Share
from cnnspec.ir.shapes import Shape


class Norm(Layer):
    """The options that `batchnorm`, `groupnorm` and `layernorm` share."""

    family = "normalization"

    eps: Positive = Field(default=1e-5, description="added to the variance")
    affine: Flag = Field(default=True, description="learns a factor and a shift for each channel")

    def _weights(self, shape: Shape) -> dict[str, Shape]:
        return {"weight": shape[-1:], "bias": shape[-1:]} if self.affine else {}


class BatchNorm(Norm):
    """Normalises each channel: by the batch's statistics in training, by their running averages otherwise."""

    in_place = True

    kind: Literal["batchnorm"] = "batchnorm"
    momentum: Share = Field(default=0.1, description="the new batch's share in the running averages, as in PyTorch")

    def resolve(self, shape: Shape, /) -> Facts:
        return Facts(shape, self._weights(shape), {"running_mean": shape[-1:], "running_var": shape[-1:]})


class GroupNorm(Norm):
    """Normalises each sample over groups of channels and all their positions."""

    positional = ("groups",)

    kind: Literal["groupnorm"] = "groupnorm"
    groups: Count = Field(description="how many groups the channels form")

    def resolve(self, shape: Shape, /) -> Facts:
        check_groups(self.groups, shape[-1], "channels")
        return Facts(shape, self._weights(shape), reach=whole_plane(shape))


class LayerNorm(Norm):
    """Normalises each position over its channels."""

    kind: Literal["layernorm"] = "layernorm"

    def resolve(self, shape: Shape, /) -> Facts:
        return Facts(shape, self._weights(shape))


class Lrn(Layer):
    """Local response normalisation: `x / (k + alpha / size * sum of squares over nearby channels) ** beta`."""

    family = "normalization"
    positional = ("size",)

    kind: Literal["lrn"] = "lrn"
    size: Count = Field(description="how many neighbouring channels; odd")
    alpha: NonNegative = Field(default=1e-4, description="the weight of the mean square")
    beta: NonNegative = Field(default=0.75, description="the exponent")
    k: Positive = Field(default=1.0, description="the constant term")

    @model_validator(mode="after")
    def _size_is_odd(self) -> Self:
        if self.size % 2 == 0:
            raise Mistake(
                "bad-option",
                f"lrn's size must be odd, not {self.size}: frameworks centre an even window differently",
                f"use {self.size - 1} or {self.size + 1}",
            )
        return self

    def resolve(self, shape: Shape, /) -> Facts:
        return Facts(self.image(shape))


class Scale(Layer):
    """Multiplies each channel by a learned factor."""

    family = "normalization"
    positional = ("init",)
    in_place = True

    kind: Literal["scale"] = "scale"
    init: Number = Field(default=1.0, description="where the factors start")
    bias: Flag = Field(default=False, description="also adds a learned shift to each channel")

    def resolve(self, shape: Shape, /) -> Facts:
        return Facts(shape, dict.fromkeys(("weight", "bias") if self.bias else ("weight",), shape[-1:]))


class Normalize(Layer):
    """`(x - mean) / std`, with constants that are not in the `state_dict`."""

    family = "normalization"
    positional = ("mean", "std")
    in_place = True

    kind: Literal["normalize"] = "normalize"
    mean: Means = Field(description="what to subtract")
    std: Deviations = Field(description="what to divide by")

    def resolve(self, shape: Shape, /) -> Facts:
        check_per_channel("mean", self.mean, shape)
        check_per_channel("std", self.std, shape)
        return Facts(shape)


class Dropout(Layer):
    """In training, zeroes values at random and scales up the rest. Otherwise it does nothing."""

    family = "normalization"
    positional = ("rate",)
    in_place = True

    kind: Literal["dropout"] = "dropout"
    rate: Share = Field(default=0.5, description="the share that is dropped")
    per: Literal["element", "channel", "sample"] = Field(
        default="element", description="what is dropped as one; `sample` is stochastic depth"
    )
