"""What the text must know about the whole network: where a tensor may be overwritten, and where sizes need a check."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from cnnspec.backends.torch.lowering import rounded_down
from cnnspec.ir import INPUT, Network, Node, layers

# Their result is a new tensor, which their own backward pass does not read.
_DISPOSABLE = (
    *(layers.Conv, layers.Deconv, layers.Filter, layers.Fc, layers.MaxPool),
    *(layers.BatchNorm, layers.GroupNorm, layers.Merge),
)
_KEEPS_NO_SIZE = (layers.GlobalAvgPool, layers.GlobalMaxPool, layers.AdaptiveAvgPool, layers.Crop, layers.Reshape)


@dataclass(frozen=True)
class Hazards:
    overwritten: dict[str, str]
    """For each node that may work in place, the input that it overwrites."""
    checked: set[str]
    """The merges whose operands could differ in size, and broadcast, at another input size."""
    pinned: set[str]
    """The flattens whose vector could do so."""

    @staticmethod
    def of(net: Network) -> "Hazards":
        if net.fixed_size:
            return Hazards(_overwritten(net), set(), set())
        sizes, checked = _sizes(net)
        return Hazards(_overwritten(net), checked, _pinned(net, sizes))


def _works_in_place(node: Node) -> bool:
    match node.layer:
        case layers.LeakyRelu(slope=factor) | layers.Elu(alpha=factor):
            return factor > 0  # Otherwise the result does not tell the backward pass the input's sign.
        case layers.Add():
            return len(node.inputs) == 2
    return isinstance(node.layer, layers.Relu | layers.Relu6 | layers.Silu | layers.Hardswish)


def _overwritten(net: Network) -> dict[str, str]:
    kept = {INPUT, *net.outputs}
    overwritten: dict[str, str] = {}
    for node in filter(_works_in_place, net.layers):
        # A submodule that is called by itself must leave its caller's tensor alone too.
        own = node.name[: node.name.rfind(".") + 1]
        for name in node.inputs:
            private = name not in kept and name.startswith(own) and len(net.readers[name]) == 1
            if private and isinstance(net.nodes[name].layer, _DISPOSABLE):
                overwritten.setdefault(node.name, name)
    return overwritten


class _Length(NamedTuple):
    """A height or width as `(unknown + offset) // divisor`. Equal ones are equal at every input size."""

    unknown: int
    offset: int = 0
    divisor: int = 1

    def then(self, offset: int, divisor: int = 1) -> "_Length":
        return _Length(self.unknown, self.offset + offset * self.divisor, self.divisor * divisor)


_Size: TypeAlias = tuple[_Length, ...] | None
"""None where it does not depend on the input's."""


def _sizes(net: Network) -> tuple[dict[str, _Size], set[str]]:
    unknowns: dict[object, int] = {}

    def unknown(*meaning: object) -> _Length:
        return _Length(unknowns.setdefault(meaning, len(unknowns)))

    def times(length: _Length, factor: int) -> _Length:
        return length if factor == 1 else unknown(length, factor)

    def along(node: Node, axis: int, length: _Length) -> _Length:
        match layer := node.layer:
            case layers.Deconv():
                window = node.facts.windows[axis]
                return times(length, window.stride).then(window.spread(0) + layer.output_padding[axis])
            case layers.Upsample():
                return times(length, layer.factor[axis])
            case layers.PixelShuffle():
                return times(length, layer.factor)
            case layers.Pad():
                return length.then(sum(layer.padding[axis]))
            case layers.Conv() | layers.Filter() | layers.MaxPool() | layers.AvgPool():
                window = rounded_down(node.facts.windows[axis])
                return length.then(sum(window.pad) - window.extent + window.stride, window.stride)
        return length

    sizes: dict[str, _Size] = {INPUT: (unknown(INPUT, 0), unknown(INPUT, 1)) if len(net.input.shape) == 3 else None}
    checked = set()
    for node in net.layers:
        operands = [sizes[name] for name in node.inputs]
        if isinstance(node.layer, layers.Mul):
            scaled = [sizes[name] for name in node.inputs if sizes[name] or net.shapes[name][:-1] not in ((), (1, 1))]
            operands = scaled or [None]
        size = operands[0]
        if isinstance(node.layer, layers.Add | layers.Mul) and len(set(operands)) > 1:
            checked.add(node.name)
            size = (unknown(node.name, 0), unknown(node.name, 1))
        if size is None or len(node.shape) == 1 or isinstance(node.layer, _KEEPS_NO_SIZE):
            sizes[node.name] = None
        else:
            sizes[node.name] = tuple(along(node, axis, length) for axis, length in enumerate(size))
    return sizes, checked


def _broadcasts(node: Node) -> bool:
    if isinstance(node.layer, layers.Normalize):
        return len(node.layer.mean) + len(node.layer.std) > 2
    return isinstance(node.layer, layers.Scale | layers.Add | layers.Mul)


def _pinned(net: Network, sizes: dict[str, _Size]) -> set[str]:
    reaches_broadcast: set[str] = set()
    for node in reversed(net.layers):
        passes_on = node.name in reaches_broadcast and not isinstance(node.layer, layers.Fc | layers.Reshape)
        if passes_on or _broadcasts(node):
            reaches_broadcast.update(node.inputs)
    flattens = (node for node in net.layers if isinstance(node.layer, layers.Flatten))
    return {node.name for node in flattens if node.name in reaches_broadcast and sizes[node.inputs[0]]}
