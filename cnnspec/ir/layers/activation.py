"""Activations."""

from typing import Literal

from pydantic import Field

from cnnspec.ir.layers.base import Layer
from cnnspec.ir.layers.options import Number


class Activation(Layer):
    family = "activation"
    in_place = True


class Relu(Activation):
    """`max(x, 0)`."""

    kind: Literal["relu"] = "relu"


class Relu6(Activation):
    """`min(max(x, 0), 6)`."""

    kind: Literal["relu6"] = "relu6"


class LeakyRelu(Activation):
    """`x` above 0, `slope * x` below."""

    positional = ("slope",)

    kind: Literal["leaky_relu"] = "leaky_relu"
    slope: Number = Field(default=0.01, description="the slope below 0")


class Elu(Activation):
    """`x` above 0, `alpha * (exp(x) - 1)` below."""

    positional = ("alpha",)

    kind: Literal["elu"] = "elu"
    alpha: Number = Field(default=1.0, description="the output tends to `-alpha`")


class Gelu(Activation):
    """`x` times the normal distribution function of `x`: the exact form, not the tanh one."""

    kind: Literal["gelu"] = "gelu"


class Silu(Activation):
    """`x * sigmoid(x)`, also called swish."""

    kind: Literal["silu"] = "silu"


class Sigmoid(Activation):
    """`1 / (1 + exp(-x))`."""

    kind: Literal["sigmoid"] = "sigmoid"


class Tanh(Activation):
    """The hyperbolic tangent."""

    kind: Literal["tanh"] = "tanh"


class Hardswish(Activation):
    """`x * relu6(x + 3) / 6`."""

    kind: Literal["hardswish"] = "hardswish"


class Hardsigmoid(Activation):
    """`relu6(x + 3) / 6`."""

    kind: Literal["hardsigmoid"] = "hardsigmoid"


class Softmax(Activation):
    """Probabilities over the channels, at each position."""

    in_place = False

    kind: Literal["softmax"] = "softmax"


class LogSoftmax(Activation):
    """The logarithm of `softmax`."""

    in_place = False

    kind: Literal["log_softmax"] = "log_softmax"
