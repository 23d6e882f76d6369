"""What `torch.nn` lacks. A generated module carries a copy of the definitions that it uses, so they need only torch.

Each must script and trace with fx. `sides` is in the order of `F.pad`: left, right, top, bottom.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@torch.fx.wrap
def check_input(x: Tensor, sample: list[int], any_size: bool = False) -> None:
    """Refuses all but a batch of such samples. With `any_size`, their height and width may differ."""
    known = 1 if any_size else len(sample)
    if x.dim() != len(sample) + 1 or list(x.shape[1 : known + 1]) != sample[:known]:
        raise ValueError(f"expected a batch of samples of shape {sample}, but got a tensor of shape {list(x.shape)}")


@torch.fx.wrap
def check_sizes(images: list[Tensor], or_1x1: bool = False) -> None:
    """Refuses images of different sizes, which broadcasting could let through."""
    sizes = [list(image.shape[2:]) for image in images]
    for size in sizes:
        for other in sizes:
            if size != other and not (or_1x1 and (size == [1, 1] or other == [1, 1])):
                raise ValueError(f"at this input size, images of {size} and {other} would have to be merged")


@torch.fx.wrap
def check_at_least(x: Tensor, height: int, width: int) -> None:
    if x.size(2) < height or x.size(3) < width:
        raise ValueError(f"the input is too small: a crop needs {height}x{width}, but got {x.size(2)}x{x.size(3)}")


def add_all(terms: list[Tensor]) -> Tensor:
    total = terms[0]
    for term in terms[1:]:
        total = total + term
    return total


def mul_all(factors: list[Tensor]) -> Tensor:
    product = factors[0]
    for factor in factors[1:]:
        product = product * factor
    return product


class Group(nn.Module):
    """Holds modules whose names `nn.ModuleDict` uses itself."""

    def __init__(self, members: dict[str, nn.Module] | None = None) -> None:
        super().__init__()
        for name, member in (members or {}).items():
            self.add_module(name, member)


class PaddedConv2d(nn.Conv2d):
    """Convolution with its own padding on each side: left, right, top, bottom."""

    def __init__(self, *args: Any, sides: tuple[int, int, int, int], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sides = sides

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(F.pad(x, self.sides), self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


class OneChannelConv2d(PaddedConv2d):
    """Never runs channels last, where PyTorch's CPU kernel gets an output of one column wrong at these strides."""

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, self.sides).squeeze(1).contiguous().unsqueeze(1)
        return F.conv2d(x, self.weight.squeeze(1).unsqueeze(1), self.bias, self.stride, 0, self.dilation)


class MaskedConv2d(PaddedConv2d):
    """Convolution in which each filter reads only the input channels that `connections` lists for it."""

    unconnected: Tensor

    def __init__(self, *args: Any, connections: list[list[int]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        unconnected = torch.ones(self.out_channels, self.in_channels, 1, 1, dtype=torch.bool)
        for index, channels in enumerate(connections):
            unconnected[index, channels] = False
        self.register_buffer("unconnected", unconnected, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.masked_fill(self.unconnected, 0.0)
        return F.conv2d(F.pad(x, self.sides), weight, self.bias, self.stride, 0, self.dilation)


class CroppedConvTranspose2d(nn.ConvTranspose2d):
    """Transposed convolution with its own crop on each side: left, right, top, bottom."""

    def __init__(self, *args: Any, sides: tuple[int, int, int, int], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sides = sides

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        x = F.conv_transpose2d(
            x, self.weight, self.bias, self.stride, 0, self.output_padding, self.groups, self.dilation
        )
        left, right, top, bottom = self.sides
        check_at_least(x, top + bottom + 1, left + right + 1)
        return F.pad(x, (-left, -right, -top, -bottom))


class PooledLinear(nn.Linear):
    """A linear layer for 1x1 images."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.flatten(1), self.weight, self.bias)


class Constants(nn.Module):
    """Keeps fixed numbers in buffers outside the `state_dict`, and as exact as each new dtype allows."""

    def __init__(self, **constants: Any) -> None:
        super().__init__()
        self.exact = constants
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.get_default_dtype()), persistent=False)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        for name, values in self.exact.items():
            old = self.get_buffer(name)
            new = fn(old)
            setattr(self, name, new if new is old else new.new_tensor(values))
        return self


class Filter(Constants):
    """Convolution with fixed kernels, of the sum of the channels or of each of `channels` by itself."""

    kernels: Tensor

    def __init__(
        self,
        kernels: list[list[list[float]]],
        divisor: int = 1,
        stride: int | tuple[int, int] = 1,
        sides: tuple[int, int, int, int] = (0, 0, 0, 0),
        channels: int = 1,
    ) -> None:
        super().__init__(kernels=[[[[entry / divisor for entry in row] for row in kernel]] for kernel in kernels])
        self.stride = stride
        self.sides = sides
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x.sum(1).contiguous().unsqueeze(1) if self.channels == 1 else x, self.sides)
        return F.conv2d(x, self.kernels.repeat(self.channels, 1, 1, 1), stride=self.stride, groups=self.channels)


class Normalize(Constants):
    """`(x - mean) / std`, with one number or one for each channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__(mean=mean, std=std)

    def forward(self, x: Tensor) -> Tensor:
        return ((x.transpose(1, -1) - self.mean) / self.std).transpose(1, -1)


class Scale(nn.Module):
    """A learned factor for each channel, and with `bias` a learned shift."""

    def __init__(self, channels: int, init: float = 1.0, bias: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), init))
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(1, -1) * self.weight
        return (x if self.bias is None else x + self.bias).transpose(1, -1)


class PaddedMaxPool2d(nn.MaxPool2d):
    """Max pooling with any padding on each side: left, right, top, bottom."""

    def __init__(self, *args: Any, sides: tuple[int, int, int, int], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sides = sides

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.pad(x, self.sides, value=float("-inf")), self.kernel_size, self.stride)


class PaddedAvgPool2d(nn.AvgPool2d):
    """Average pooling inside a border of `zeros` that count, and one beyond it that is `ignored`."""

    def __init__(
        self, *args: Any, zeros: tuple[int, int, int, int], ignored: tuple[int, int, int, int], **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.zeros = zeros
        self.ignored = ignored

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, self.zeros)
        counted = x.new_ones((1, 1, x.size(2), x.size(3)))
        share = F.avg_pool2d(F.pad(counted, self.ignored), self.kernel_size, self.stride)
        return F.avg_pool2d(F.pad(x, self.ignored), self.kernel_size, self.stride) / share


class LayerNorm2d(nn.LayerNorm):
    """Normalises each position of an image over its channels."""

    def forward(self, x: Tensor) -> Tensor:
        x = F.layer_norm(x.permute(0, 2, 3, 1), self.normalized_shape, self.weight, self.bias, self.eps)
        return x.permute(0, 3, 1, 2)


class PointGroupNorm(nn.GroupNorm):
    """Group norm with one value in each group, which `nn.GroupNorm` refuses in a batch of one."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class DropSample(nn.Dropout):
    """Stochastic depth: in training, drops whole samples."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return (x.transpose(0, -1) * F.dropout(x.new_ones((x.size(0),)), self.p)).transpose(0, -1)


class Reshape(nn.Module):
    """Gives each sample another shape."""

    def __init__(self, sample: list[int]) -> None:
        super().__init__()
        self.sample = sample

    def forward(self, x: Tensor) -> Tensor:
        return torch.unflatten(x.flatten(1), 1, self.sample)


class CenterCrop(nn.Module):
    """Keeps the centre. An odd row or column comes off the bottom or right."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height = height
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        check_at_least(x, self.height, self.width)
        top, left = (x.size(2) - self.height) // 2, (x.size(3) - self.width) // 2
        return x.narrow(2, top, self.height).narrow(3, left, self.width)


class ChannelSlice(nn.Module):
    """Keeps the channels from `start` up to, but without, `stop`."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start = start
        self.stop = stop

    def forward(self, x: Tensor) -> Tensor:
        return x.narrow(1, self.start, self.stop - self.start)


class ChannelShuffle(nn.Module):
    """Deals the channels of an image or vector out, so that each group gets some of every other."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, 1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)
