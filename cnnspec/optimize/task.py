"""What the planner makes, whichever family of kernels runs it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from cnnspec.optimize.fusion import Step


class Choice(NamedTuple):
    """A step, and the kernels that run it."""

    step: Step
    kernels: tuple[str, ...]


class Task(Protocol):
    """One or more steps, ready to run. It changes none of its inputs, and several threads may call it at once."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    needs_finite: bool
    """Whether its fastest kernels mishandle NaN and infinity: Winograd's spreads them, and a fused ReLU drops NaN."""

    def __call__(self, inputs: Sequence[Tensor], finite: bool) -> Sequence[Tensor]: ...

    def choices(self, images: int, finite: bool) -> list[Choice]: ...
