"""Lays the uses of a block over each other, so that one text serves them all."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple, TypeVar

from cnnspec.backends.torch.code import Call, Container, Member, Value, call, counts_from_zero
from cnnspec.backends.torch.forward import Statement
from cnnspec.backends.torch.naming import attribute
from cnnspec.backends.torch.signature import ByUse, Signature

Item = TypeVar("Item")

_LONGEST_ALIGNED = 300  # Aligning takes quadratic time.


class TooDifferent(Exception):
    """One class for these uses would be harder to read than several."""


class Guarded(NamedTuple):
    """A statement, the uses that have it, and a word for it."""

    statement: Statement
    uses: frozenset[int]
    place: str


def align(sequences: Mapping[int, Sequence[Item]], key: Callable[[Item], Hashable]) -> list[dict[int, Item]]:
    """Rows of items with one key, such that each use finds its own items in their order."""
    alike: dict[tuple[Hashable, ...], list[int]] = {}
    for use, items in sequences.items():
        alike.setdefault(tuple(map(key, items)), []).append(use)
    rows: list[tuple[Hashable, dict[int, Item]]] = []
    for keys, uses in sorted(alike.items(), key=lambda entry: -len(entry[0])):
        if len(alike) > 1 and max(len(rows), len(keys)) > _LONGEST_ALIGNED:
            raise TooDifferent
        new = [(name, {use: sequences[use][position] for use in uses}) for position, name in enumerate(keys)]
        old, rows = rows, []
        for change, i, i_end, j, j_end in SequenceMatcher(None, [row[0] for row in old], keys, False).get_opcodes():
            if change == "equal":
                for (_, row), (_, more) in zip(old[i:i_end], new[j:j_end], strict=True):
                    row.update(more)
            rows += old[i:i_end] if change == "equal" else old[i:i_end] + new[j:j_end]
    return [dict(sorted(row.items())) for _, row in rows]


class Merger:
    """Writes `__init__` for several uses at once. Comments give the shapes of the `example` use."""

    def __init__(self, signature: Signature, example: int) -> None:
        self.signature = signature
        self.example = example

    def members(self, members: Mapping[int, Sequence[Member]]) -> Iterator[Guarded]:
        for row in align(members, lambda member: member.name):
            name = next(iter(row.values())).name
            value, rest = self._module(attribute("self", name), name, row)
            statement = Statement(f"self.{name} = ", value) if name.isidentifier() else _adding("self", name, value)
            yield Guarded(statement, frozenset(row), name)
            yield from rest

    def chain(self, members: Mapping[int, Sequence[Member]]) -> Iterator[Guarded]:
        """For a class that is an `nn.Sequential` itself."""
        row = {use: Member("", Container("super().__init__", tuple(items))) for use, items in members.items()}
        value, rest = self._module("self", "layer", row)
        yield Guarded(Statement("", value), frozenset(row), "layer")
        yield from rest

    def _module(self, target: str, place: str, row: Mapping[int, Member]) -> tuple[Value, list[Guarded]]:
        """Its constructor. A container whose members differ starts empty, and further statements fill it."""
        values = {use: member.value for use, member in row.items()}
        containers = _containers(values)
        if not containers or _same_outline(containers):
            return self._unify(place, "", values), []
        callee = next(iter(containers.values())).callee
        appends = callee not in ("nn.ModuleDict", "Group") and all(
            counts_from_zero(container.names) for container in containers.values()
        )
        by_kind = appends and len({len(container.members) for container in containers.values()}) > 1
        members = {use: container.members for use, container in containers.items()}
        filling = []
        for inner in align(members, lambda member: _kind(member.value) if by_kind else member.name):
            name = next(iter(inner.values())).name
            inner_place = f"{place}_{name}"
            value, rest = self._module(f"{target}[-1]" if appends else attribute(target, name), inner_place, inner)
            statement = (
                Statement("", call(f"{target}.append", module=value)) if appends else _adding(target, name, value)
            )
            comment = "" if isinstance(value, Container) else self._comment(inner)
            filling += [Guarded(statement._replace(comment=comment), frozenset(inner), inner_place), *rest]
        return Container(callee, ()), filling

    def _comment(self, row: Mapping[int, Member]) -> str:
        return row[self.example].comment if self.example in row else ""

    def _unify(self, place: str, option: str, values: ByUse) -> Value:
        """One expression that has these values."""
        if len(self.signature.everyone) == 1:
            return values[0]
        if not any(isinstance(value, Call | Container) for value in values.values()):
            return self.signature.literal(place, option, values)
        if calls := _calls(values):
            first = next(iter(calls.values()))
            arguments = []
            for position, argument in enumerate(first.arguments):
                given = {use: each.arguments[position].value for use, each in calls.items()}
                arguments.append(argument._replace(value=self._unify(place, argument.name, given)))
            return Call(first.callee, tuple(arguments))
        containers = _containers(values)
        if containers and len({tuple(container.names) for container in containers.values()}) == 1:
            outline = next(iter(containers.values()))
            members = []
            for position, name in enumerate(outline.names):
                row = {use: container.members[position] for use, container in containers.items()}
                value = self._unify(f"{place}_{name}", "", {use: member.value for use, member in row.items()})
                members.append(Member(name, value, self._comment(row)))
            return Container(outline.callee, tuple(members))
        return self.signature.module(option or place, values)


def _adding(owner: str, name: str, value: Value) -> Statement:
    return Statement("", call(f"{owner}.add_module", name=name, module=value))


def _kind(value: Value) -> Hashable:
    return (value.general or value).callee if isinstance(value, Call) else isinstance(value, Container)


def _calls(values: ByUse) -> dict[int, Call] | None:
    """The values as calls of one class, if they can be."""
    calls = {use: value for use, value in values.items() if isinstance(value, Call)}
    if len({each.callee for each in calls.values()}) > 1:
        calls = {use: each.general or each for use, each in calls.items()}
    return calls if len(calls) == len(values) and len({each.callee for each in calls.values()}) == 1 else None


def _containers(values: ByUse) -> dict[int, Container] | None:
    """The values, if they are containers of one class."""
    containers = {use: value for use, value in values.items() if isinstance(value, Container)}
    alike = len(containers) == len(values) and len({container.callee for container in containers.values()}) == 1
    return containers if alike else None


def _same_outline(containers: Mapping[int, Container]) -> bool:
    """Whether they, and the containers in them, hold members of the same names."""
    if len({tuple(container.names) for container in containers.values()}) > 1:
        return False
    for members in zip(*(container.members for container in containers.values()), strict=True):
        inner = _containers({use: member.value for use, member in enumerate(members)})
        if inner and not _same_outline(inner):
            return False
    return True
