"""Every layer. Backends `match` on `AnyLayer`, so the type checker finds a missing case."""

from typing import TypeAlias, get_args

from cnnspec.ir.layers.activation import (
    Activation,
    Elu,
    Gelu,
    Hardsigmoid,
    Hardswish,
    LeakyRelu,
    LogSoftmax,
    Relu,
    Relu6,
    Sigmoid,
    Silu,
    Softmax,
    Tanh,
)
from cnnspec.ir.layers.base import Facts, Layer
from cnnspec.ir.layers.convolution import BUILTIN_KERNELS, Conv, Deconv, Fc, Filter
from cnnspec.ir.layers.layout import (
    ChannelShuffle,
    Crop,
    Flatten,
    Identity,
    Pad,
    PixelShuffle,
    Reshape,
    Slice,
    Upsample,
)
from cnnspec.ir.layers.merge import Add, Concat, Merge, Mul
from cnnspec.ir.layers.normalization import BatchNorm, Dropout, GroupNorm, LayerNorm, Lrn, Normalize, Scale
from cnnspec.ir.layers.pooling import AdaptiveAvgPool, AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool

AnyLayer: TypeAlias = (
    Conv
    | Deconv
    | Filter
    | Fc
    | MaxPool
    | AvgPool
    | GlobalAvgPool
    | GlobalMaxPool
    | AdaptiveAvgPool
    | BatchNorm
    | GroupNorm
    | LayerNorm
    | Lrn
    | Scale
    | Normalize
    | Dropout
    | Relu
    | Relu6
    | LeakyRelu
    | Elu
    | Gelu
    | Silu
    | Sigmoid
    | Tanh
    | Hardswish
    | Hardsigmoid
    | Softmax
    | LogSoftmax
    | Identity
    | Flatten
    | Reshape
    | Upsample
    | Pad
    | Crop
    | Slice
    | ChannelShuffle
    | PixelShuffle
    | Add
    | Mul
    | Concat
)

LAYERS: dict[str, type[AnyLayer]] = {layer.model_fields["kind"].default: layer for layer in get_args(AnyLayer)}
"""Each layer's class, by its word in the language."""

__all__ = [
    "BUILTIN_KERNELS",
    "LAYERS",
    "Activation",
    "AdaptiveAvgPool",
    "Add",
    "AnyLayer",
    "AvgPool",
    "BatchNorm",
    "ChannelShuffle",
    "Concat",
    "Conv",
    "Crop",
    "Deconv",
    "Dropout",
    "Elu",
    "Facts",
    "Fc",
    "Filter",
    "Flatten",
    "Gelu",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Identity",
    "Layer",
    "LayerNorm",
    "LeakyRelu",
    "LogSoftmax",
    "Lrn",
    "MaxPool",
    "Merge",
    "Mul",
    "Normalize",
    "Pad",
    "PixelShuffle",
    "Relu",
    "Relu6",
    "Reshape",
    "Scale",
    "Sigmoid",
    "Silu",
    "Slice",
    "Softmax",
    "Tanh",
    "Upsample",
]
