"""Shapes as specs write them: height x width x channels, or one number for a vector, with no batch."""

from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]


def show(shape: Shape) -> str:
    """`28x28x6`, or `400`."""
    return "x".join(map(str, shape))


def plane(shape: Shape) -> tuple[int, int]:
    """Height and width. A vector lies on one point."""
    return (shape[0], shape[1]) if len(shape) == 3 else (1, 1)


def channels_first(shape: Shape) -> Shape:
    """The shape of one sample in an array at run time: (C, H, W), or (N,)."""
    return (shape[-1], *shape[:-1])


def channels_last(sample: Shape) -> Shape:
    """The inverse of `channels_first`."""
    return (*sample[1:], *sample[:1])
