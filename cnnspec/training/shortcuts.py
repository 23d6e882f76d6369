"""Changes to a module that make training faster, and leave its weights' names and its meaning as they were."""

import torch
from torch import Tensor, nn

from cnnspec.ir import Network
from cnnspec.ir.layers import Activation, Add, Deconv, Dropout, MaxPool, Relu, Relu6

_LEVELS = 2**16


class QuickDropout(nn.Module):
    """Dropout at a quarter of a random word for each value. PyTorch's, on a CPU, can cost more than a convolution."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = round(rate * _LEVELS)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.int16)[: x.numel()].to(x.dtype).ge_(self.dropped - _LEVELS // 2)
        like_x = kept.view(x.movedim(1, -1).shape).movedim(-1, 1)
        return x * like_x.mul_(_LEVELS / (_LEVELS - self.dropped))


def best_layout(net: Network) -> torch.memory_format:
    """Channels last, unless the backward pass of a deconv would meet the fault that `OneChannelConv2d` avoids."""
    at_risk = any(isinstance(node.layer, Deconv) and node.layer.filters == 1 for node in net.layers)
    return torch.contiguous_format if at_risk else torch.channels_last


def take_shortcuts(module: nn.Module, net: Network, device: torch.device) -> None:
    for node in net.layers:
        layer, readers = node.layer, net.readers[node.name]
        if isinstance(layer, Dropout) and layer.per == "element" and 0.01 <= layer.rate <= 0.99:
            if device.type == "cpu":
                module.set_submodule(node.name, QuickDropout(layer.rate))
        elif isinstance(layer, Relu | Relu6) and len(readers) == 1 and isinstance(readers[0].layer, MaxPool):
            # These commute, and after pooling there is a quarter as much to do. But ReLU's backward pass reads its
            # result, so nothing may overwrite that.
            pool = readers[0].name
            if not any(isinstance(reader.layer, Activation | Add) for reader in net.readers[pool]):
                module.set_submodule(pool, nn.Sequential(module.get_submodule(pool), module.get_submodule(node.name)))
                module.set_submodule(node.name, nn.Identity())
