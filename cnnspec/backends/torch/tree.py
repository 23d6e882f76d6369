"""The network as the tree of modules that its paths spell, with what flows in and out of each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from cnnspec.backends.torch.code import counts_from_zero
from cnnspec.diagnostics import CallError
from cnnspec.ir import INPUT, Network, Node, Scope
from cnnspec.ir.layers import Identity, Merge
from cnnspec.ir.names import join

SEQUENTIAL_ATTRIBUTES = frozenset({"append", "extend", "insert", "pop"})
DICT_ATTRIBUTES = frozenset({"clear", "items", "keys", "pop", "update", "values"})

_DEEPEST_PATH = 210  # PyTorch walks modules by recursion.
_TALLEST_CHAIN = 20  # Python's parser takes 200 open brackets.


@dataclass(eq=False)
class Part:
    """A layer, one use of a block, the model, or a container: a group, or a prefix of dotted labels."""

    path: str
    parent: "Part | None"
    depth: int
    start: int
    """The position of its first layer in running order."""
    block: Scope | None = None
    node: Node | None = None
    children: dict[str, "Part"] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    """The results from outside that it reads."""
    outputs: list[str] = field(default_factory=list)
    """Its results that are read outside, or else its last."""
    is_chain: bool = False
    """Whether `nn.Sequential` can run its children."""
    height: int = 0
    """How many containers deep it goes before a layer or block."""

    @property
    def is_merge(self) -> bool:
        return self.node is not None and isinstance(self.node.layer, Merge)

    @property
    def is_step(self) -> bool:
        """Whether one statement runs it. Otherwise the class around it runs its children."""
        return bool(self.node or self.block or self.is_chain)

    @property
    def members(self) -> dict[str, "Part"]:
        """The children that are modules."""
        return {name: child for name, child in self.children.items() if not child.is_merge}

    @property
    def container(self) -> str:
        """The class that holds its members."""
        if self.is_chain:
            return "nn.Sequential"
        if counts_from_zero(list(self.members)):
            return "nn.ModuleList"
        return "nn.ModuleDict" if DICT_ATTRIBUTES.isdisjoint(self.children) else "Group"

    def inner_blocks(self) -> Iterator["Part"]:
        """The outermost uses of blocks inside it."""
        for child in self.children.values():
            yield from [child] if child.block else child.inner_blocks()


def grow(net: Network) -> list[Part]:
    """Every part, each before those inside it. The first is the model."""
    blocks = {scope.path: scope for scope in net.scopes if scope.block is not None}
    root = Part("", None, 0, 0, inputs=[INPUT], outputs=list(net.outputs))
    parts = {"": root}
    skips = _plain_skips(net)
    for position, node in enumerate(net.layers):
        if node.name in skips:
            continue
        part = root
        for name in node.name.split("."):
            if name not in part.children:
                path = join(part.path, name)
                parts[path] = part.children[name] = Part(path, part, part.depth + 1, position, blocks.get(path))
            part = part.children[name]
        if part.depth > _DEEPEST_PATH:
            raise CallError(f"PyTorch cannot nest modules {part.depth} deep, as {node.name[:40]}... asks")
        part.node, part.inputs = node, [skips.get(name, name) for name in node.inputs]
    _connect(parts, net.outputs)
    for part in reversed(parts.values()):
        if part.children and part is not root:
            children = part.children.values()
            part.height = 1 + max(0 if child.block else child.height for child in children)
            part.is_chain = _is_chain(part)
    return list(parts.values())


def _plain_skips(net: Network) -> dict[str, str]:
    """The identities that only stand for a branch of a merge, and what each passes on. They need no module."""
    outputs = set(net.outputs)
    return {
        node.name: node.inputs[0]
        for node in net.layers
        if isinstance(node.layer, Identity) and node.name not in outputs and net.readers[node.name]
        if all(isinstance(reader.layer, Merge) and reader.scope == node.scope for reader in net.readers[node.name])
    }


def _connect(parts: dict[str, Part], outputs: tuple[str, ...]) -> None:
    root = parts[""]
    reads = [(name, part) for part in parts.values() if part.node for name in part.inputs]
    entering: dict[Part, set[str]] = {part: set() for part in parts.values()}
    leaving: dict[Part, set[str]] = {part: set() for part in parts.values()}
    for name, reader in [*reads, *((name, root) for name in outputs)]:
        writer = root if name == INPUT else parts[name]
        while writer is not reader:
            if writer.depth >= reader.depth:
                leaving[writer].add(name)
                writer = writer.parent or root
            else:
                entering[reader].add(name)
                reader = reader.parent or root

    def in_order(names: set[str], first: str | None) -> list[str]:
        return sorted(names, key=lambda name: (name != first, -1 if name == INPUT else parts[name].start))

    for part in reversed(parts.values()):
        if part.node:
            part.outputs = [part.path]
        elif part is not root:
            last = next(reversed(part.children.values()))
            main_input, main_output = (part.block.input, part.block.output) if part.block else (None, None)
            part.inputs = in_order(entering[part], main_input)
            part.outputs = in_order(leaving[part], main_output) or last.outputs[:1]


def _is_chain(part: Part) -> bool:
    links = list(part.children.values())
    return (
        all(link.is_step and len(link.inputs) == len(link.outputs) == 1 for link in links)
        and all(before.outputs == after.inputs for before, after in pairwise(links))
        and (part.inputs, part.outputs) == (links[0].inputs, links[-1].outputs)
        and SEQUENTIAL_ATTRIBUTES.isdisjoint(part.children)
        and part.height <= _TALLEST_CHAIN
    )
