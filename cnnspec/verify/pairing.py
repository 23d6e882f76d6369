"""Gives a network's weights to someone else's PyTorch module: by name if the names agree, else in running order."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import zip_longest

import torch
from torch import Tensor, nn

from cnnspec.data.weights import Weights
from cnnspec.ir import Network, Node

_STATE = ("weight", "bias", "running_mean", "running_var")


class Misfit(Exception):
    """The module has no place for a layer's weights, or has weights that no layer fills."""

    def __init__(self, layer: str | None, detail: str) -> None:
        self.layer, self.detail = layer, detail


def has_same_names(module: nn.Module, net: Network) -> bool:
    """The module may have more, as GoogLeNet has auxiliary heads."""
    return module.state_dict().keys() >= net.state_shapes.keys()


def give_weights(module: nn.Module, net: Network, weights: Weights, run: Callable[[], object]) -> None:
    nodes = [node for node in net.layers if node.state_shapes]
    parts: list[tuple[str, nn.Module]]
    if has_same_names(module, net):
        everything = dict(module.named_modules(remove_duplicate=False))
        parts = [(node.name, everything[node.name]) for node in nodes]
    else:
        parts = _in_running_order(module, run)
    for node, part in zip_longest(nodes, parts):
        if node is None:
            raise Misfit(None, f"its {part[0]} has weights, but every layer of the spec that has any came before it")
        if part is None:
            raise Misfit(node.name, "it runs no further layer that has weights")
        _fill(node, part[0], part[1], weights)


def _state(part: nn.Module) -> dict[str, Tensor]:
    own = dict(part.named_parameters(recurse=False))
    return own | {key: buffer for key, buffer in part.named_buffers(recurse=False) if key in _STATE}


def _in_running_order(module: nn.Module, run: Callable[[], object]) -> list[tuple[str, nn.Module]]:
    names = {part: name for name, part in module.named_modules() if _state(part)}
    if isinstance(module, torch.jit.ScriptModule):  # It takes no hooks.
        return [(name, part) for part, name in names.items()]
    order: dict[nn.Module, None] = {}
    with ExitStack() as hooks:
        for part in names:
            hooks.enter_context(part.register_forward_hook(lambda part, *_: order.setdefault(part)))
        run()
    return [(names[part] or type(part).__name__, part) for part in order]


def _fill(node: Node, name: str, part: nn.Module, weights: Weights) -> None:
    state, own = _state(part), {key.rpartition(".")[2]: weights[key] for key in node.state_shapes}
    theirs = {key: tensor.squeeze().shape for key, tensor in state.items()}
    if theirs != {key: array.squeeze().shape for key, array in own.items()}:
        here, there = (", ".join(f"{key} {list(x.shape)}" for key, x in each.items()) for each in (own, state))
        raise Misfit(node.name, f"the spec has {here}, but its {name} has {there}")
    with torch.no_grad():
        for key, tensor in state.items():
            tensor.copy_(torch.tensor(own[key]).reshape(tensor.shape))
