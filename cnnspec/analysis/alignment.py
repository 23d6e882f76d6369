"""Pairs the items of two sequences, in order, with few insertions, deletions and replacements."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Pair: TypeAlias = tuple[int, int]

_EFFORT = 400_000  # length times look-ahead, so that sequences of up to about 600 items are aligned at their best
_LEAST_LOOK_AHEAD = 16


class Item(NamedTuple):
    """Items with equal keys are the same, and one may replace another of its family."""

    key: int
    family: Hashable


class _Path(NamedTuple):
    """A way to `(i, j)`, which ends with `paired` pairs in a row."""

    i: int
    j: int
    paired: int
    before: "_Path | None"


def align(old: Sequence[Item], new: Sequence[Item]) -> list[Pair]:
    """Ukkonen's edit distance, which looks only so many edits ahead before it commits: the time stays linear."""
    head = _same_run(old, new, 0, 0)
    tail = _same_run(old[head:][::-1], new[head:][::-1], 0, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    look_ahead = max(_LEAST_LOOK_AHEAD, _EFFORT // (max(len(old), len(new)) - head + 1))
    path = _Path(head, head, head, None)
    while path.i < len(old) and path.j < len(new):
        path = _furthest(old, new, path, look_ahead)
    return [*sorted(_pairs(path)), *((len(old) + step, len(new) + step) for step in range(tail))]


def _furthest(old: Sequence[Item], new: Sequence[Item], start: _Path, edits: int) -> _Path:
    """Keeps, for each diagonal `j - i`, the path that gets furthest along it with so many edits."""
    frontier = {start.j - start.i: start}
    for _ in range(edits):
        moves = {diagonal: (path.i, 0, path) for diagonal, path in frontier.items()}
        for diagonal, path in frontier.items():
            i, j = path.i, path.j
            if i < len(old) and j < len(new) and old[i].family == new[j].family and i + 1 >= moves[diagonal][0]:
                moves[diagonal] = (i + 1, 1, path)
            if i < len(old) and (diagonal - 1 not in moves or i + 1 > moves[diagonal - 1][0]):
                moves[diagonal - 1] = (i + 1, 0, path)
            if j < len(new) and (diagonal + 1 not in moves or i > moves[diagonal + 1][0]):
                moves[diagonal + 1] = (i, 0, path)
        for diagonal, (i, replaced, before) in moves.items():
            if (i, i + diagonal) != before[:2]:
                same = _same_run(old, new, i, i + diagonal)
                frontier[diagonal] = _Path(i + same, i + diagonal + same, replaced + same, before)
        if (end := frontier.get(len(new) - len(old))) and end.i == len(old):
            return end
    return max(frontier.values(), key=lambda path: path.i + path.j)


def _same_run(old: Sequence[Item], new: Sequence[Item], i: int, j: int) -> int:
    length, most = 0, min(len(old) - i, len(new) - j)
    while length < most and old[i + length].key == new[j + length].key:
        length += 1
    return length


def _pairs(path: _Path | None) -> Iterator[Pair]:
    while path:
        yield from zip(range(path.i - path.paired, path.i), range(path.j - path.paired, path.j), strict=True)
        path = path.before
