"""cuDNN's convolution with the bias, the residual add and ReLU in one call."""

import torch
from torch import Tensor

from cnnspec.data.weights import Weights
from cnnspec.optimize.folding import folded, groups_of
from cnnspec.optimize.fusion import Step
from cnnspec.optimize.plain import Library, Target, symmetric_options


def available(dtype: torch.dtype) -> bool:
    """The fused calls are for NVIDIA's GPUs, and PyTorch tests them in float32 and float16 only."""
    return dtype != torch.bfloat16 and torch.version.hip is None and torch.backends.cudnn.is_acceptable(_probe(dtype))


def _probe(dtype: torch.dtype) -> Tensor:
    return torch.empty(1, dtype=dtype, device="cuda")


def library(step: Step, weights: Weights, target: Target) -> Library | None:
    options = symmetric_options(step.head)
    # Grouped and dilated convolutions have faster kernels of their own, or no fused one.
    if not (options and step.activation and step.activation.kind == "relu"):
        return None
    if groups_of(step.head) != 1 or options[2] != [1, 1]:
        return None
    weight, bias = map(target.put, folded(step, weights))

    def head(x: Tensor) -> Tensor:
        return torch.conv2d(x, weight, bias, *options)

    def fused(x: Tensor, residual: Tensor | None) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        if residual is None:
            return torch.cudnn_convolution_relu(x, weight, bias, *options, 1)
        residual = residual.contiguous(memory_format=torch.channels_last)
        return torch.cudnn_convolution_add_relu(x, weight, residual, 1.0, bias, *options, 1)

    return Library("cuDNN", head, fused)
