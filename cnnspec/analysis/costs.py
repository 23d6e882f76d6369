"""The metrics that budgets limit, for any run of consecutive nodes."""

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple, assert_never

from cnnspec.ir import Node
from cnnspec.ir.network import Metric
from cnnspec.ir.window import ceil_div

BITS = {"float64": 64, "float32": 32, "float16": 16, "bfloat16": 16, "int32": 32, "int16": 16}
BITS |= {"int8": 8, "uint8": 8, "int4": 4}

BYTE_METRICS = ("size", "memory")


class Peak(NamedTuple):
    """The moment when the most activations are alive."""

    values: int
    node: Node | None


def measure(metric: Metric, nodes: Sequence[Node], kept: Collection[str], dtype: str = "float32") -> int:
    """`kept` names the outputs, which stay alive to the end."""
    match metric:
        case "params":
            return sum(node.params for node in nodes)
        case "macs":
            return sum(node.macs for node in nodes)
        case "size":
            return in_bytes(sum(node.params + node.buffers for node in nodes), dtype)
        case "memory":
            return in_bytes(peak(nodes, kept).values, dtype)
        case _:
            assert_never(metric)


def in_bytes(values: int, dtype: str) -> int:
    return ceil_div(values * BITS[dtype], 8)


def peak(nodes: Sequence[Node], kept: Collection[str]) -> Peak:
    """Runs the nodes in order. A value lives from its node, or from the start, until its last reader has run."""
    last_read: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name, shape in zip(node.inputs, node.input_shapes, strict=True):
            last_read[name] = index
            sizes[name] = prod(shape)
    last_read |= dict.fromkeys(kept, len(nodes))
    own = {node.name for node in nodes}
    alive = sum(size for name, size in sizes.items() if name not in own)
    highest = Peak(0, None)
    for index, node in enumerate(nodes):
        size = prod(node.shape)
        dying = [sizes[name] for name in set(node.inputs) if last_read[name] == index]
        during = alive if node.layer.in_place and size in dying else alive + size
        if during > highest.values:
            highest = Peak(during, node)
        alive += (size if node.name in last_read else 0) - sum(dying)
    return highest


def show_bytes(count: float) -> str:
    """`512 B`, `44.6 MiB`."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:g} B"


def show_count(count: float) -> str:
    """`456`, `62.0K`, `1.81G`: three digits, with the language's suffixes."""
    for suffix, scale in (("G", 10**9), ("M", 10**6), ("K", 10**3)):
        if (scaled := abs(count) / scale) >= 0.9995:
            return f"{count / scale:,.{0 if scaled >= 99.95 else 1 if scaled >= 9.995 else 2}f}{suffix}"
    return f"{count:g}"
