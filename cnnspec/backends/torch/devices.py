"""Where a model runs, and at what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cnnspec.diagnostics import CallError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device of this name. Without one, a CUDA GPU if there is any."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name.strip().lower() if isinstance(name, str) else name)
    except (RuntimeError, TypeError):
        raise CallError(f"there is no device called {name!r}: use cpu, cuda or cuda:N") from None
    if device.type == "cpu":
        return torch.device("cpu")
    backend = getattr(torch, device.type, None)
    count = backend.device_count() if backend and hasattr(backend, "device_count") and backend.is_available() else 0
    if (device.index or 0) >= count:
        way_out = f"use {device.type}:0 to {device.type}:{count - 1}" if count else "use cpu"
        raise CallError(f"cannot run on {device}: PyTorch finds {count or 'no'} {device.type} devices here; {way_out}")
    return device


@contextmanager
def true_float32() -> Iterator[None]:
    """Turns off TF32, which cuDNN uses by default and which moves results by about 3e-4."""
    backends = torch.backends
    switches: list[tuple[object, str, object]]
    if hasattr(backends, "fp32_precision"):  # From 2.9, where the older switches fail once a caller has used these.
        operators = (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)  # type: ignore[attr-defined]
        switches = [(operator, "fp32_precision", "ieee") for operator in operators]
    else:
        switches = [(backends.cudnn, "allow_tf32", False), (backends.cuda.matmul, "allow_tf32", False)]
    before = [(owner, switch, getattr(owner, switch)) for owner, switch, _ in switches]
    try:
        for setting in switches:
            setattr(*setting)
        yield
    finally:
        for setting in before:
            setattr(*setting)
