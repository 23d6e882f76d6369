"""What formatting changes in a text, as a unified diff."""

import difflib
from collections.abc import Iterator

_MOST_LINES = 2000  # difflib takes quadratic time, and worse on lines that repeat


def unified_diff(path: str, old: str, new: str) -> Iterator[str]:
    """Its lines, without their ends. A long text is compared only for a stretch from its first change."""
    before, after = _lines(old), _lines(new)
    yield from (f"--- {path}", f"+++ {path}")
    first = next((index for index, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), None)
    start = max(0, (min(len(before), len(after)) if first is None else first) - 3)
    stop = start + _MOST_LINES
    matcher = difflib.SequenceMatcher(None, before[start:stop], after[start:stop])
    before, after = before[start:], after[start:]
    for hunk in matcher.get_grouped_opcodes():
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = hunk[0], hunk[-1]
        yield f"@@ -{_stretch(start + old_from, start + old_to)} +{_stretch(start + new_from, start + new_to)} @@"
        for change, old_from, old_to, new_from, new_to in hunk:
            yield from _marked(" " if change == "equal" else "-", before[old_from:old_to])
            yield from _marked("+", [] if change == "equal" else after[new_from:new_to])
    if max(len(before), len(after)) > _MOST_LINES:
        yield f"... not compared after line {stop:,}"


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")  # splitlines would also cut a comment at a form feed
    return [line + "\n" for line in whole] + [rest] * bool(rest)


def _stretch(start: int, stop: int) -> str:
    return f"{start + (stop > start)},{stop - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"
