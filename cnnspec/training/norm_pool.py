"""Batch norm followed by max pooling, as one step that never writes the normalised image.

Where its factors are positive, batch norm keeps the order of a channel's values. So the pool can go first, and only
what it keeps is normalised. The statistics, and their gradients, are still those of the whole image.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PoolOfNorm(nn.Module):
    """Takes the pool's place, and makes `norm` pass its input on in its own.

    That input is overwritten by its gradient, so nothing else may read it.
    """

    def __init__(self, norm: nn.BatchNorm2d, pool: nn.MaxPool2d) -> None:
        super().__init__()
        self.layers = norm, pool  # In a tuple, so that the norm's weights keep their names.
        norm.forward = nn.Identity().forward  # type: ignore[method-assign]

    def forward(self, x: Tensor) -> Any:
        norm, pool = self.layers
        if not (self.training and x.is_contiguous(memory_format=torch.channels_last) and norm.weight.min() > 0):
            return pool(nn.BatchNorm2d.forward(norm, x))
        assert norm.num_batches_tracked is not None
        norm.num_batches_tracked += 1
        return _PoolOfNorm.apply(x, norm.weight, norm.bias, norm, pool)


class _PoolOfNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d, pool: Any) -> Tensor:
        mean, variance = torch.batch_norm_update_stats(x, norm.running_mean, norm.running_var, norm.momentum or 0.0)
        kept, places = F.max_pool2d_with_indices(
            x, pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode
        )
        ctx.save_for_backward(x, weight, kept, places, mean, variance)
        ctx.eps = norm.eps
        return torch.native_batch_norm(kept, weight, bias, mean, variance, False, 0.0, norm.eps)[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, kept, places, mean, variance = ctx.saved_tensors
        by_kept, by_weight, by_bias = torch.ops.aten.native_batch_norm_backward(
            gradients[0], kept, weight, mean, variance, None, None, False, ctx.eps, [True] * 3
        )
        # Through the statistics, every value has a gradient of slope * x + offset.
        inverse_deviation = (variance + ctx.eps).rsqrt_()
        share = weight * inverse_deviation * (-x.size(1) / x.numel())
        slope = share * by_weight * inverse_deviation
        offset = share * by_bias - slope * mean
        by_x = x.detach()
        torch.addcmul(offset, _positions(by_x), slope, out=_positions(by_x))
        _positions(by_x).scatter_add_(1, _positions(places), _positions(by_kept))
        return by_x, by_weight, by_bias, None, None


def _positions(images: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, H * W, C): a view, where the channels are last."""
    return images.permute(0, 2, 3, 1).flatten(1, 2)
