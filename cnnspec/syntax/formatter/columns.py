"""The formatter's last pass: lines to text, with the arrows and the comments of neighbouring lines in columns."""

from itertools import groupby

from cnnspec.diagnostics.text import width
from cnnspec.syntax.formatter.lines import Line

_WIDEST = 100  # a longer line would push its neighbours' column out of sight
_OVERHANG = 16  # how far a line without an arrow may push the column


def align(lines: list[Line]) -> str:
    """A run of lines ends at a blank line, or where the indentation changes."""
    text = []
    for _, group in groupby(lines, key=lambda line: line.indent if line.parts else None):
        run = list(group)
        rows = zip(_with_arrows(run), (line.comment for line in run), strict=True)
        for has_both, alike in groupby(rows, key=lambda row: bool(row[0].strip() and row[1])):
            neighbours = list(alike)
            text += _with_comments(neighbours) if has_both else ["".join(row) for row in neighbours]
    return "".join(f"{line}\n" for line in text)


def _with_arrows(run: list[Line]) -> list[str]:
    heads = ["".join(line.parts[: line.arrow - 1 if line.arrow else None]) for line in run]
    widths = [width(head) for head in heads]
    aligned = [index for index, line in enumerate(run) if line.arrow and widths[index] <= _WIDEST]
    column = 0
    if len(aligned) > 1:
        reach = max(widths[index] for index in aligned) + _OVERHANG
        column = max(size for size in widths[aligned[0] : aligned[-1] + 1] if size <= reach) + 3
    return [
        _padded(head, column) + "".join(line.parts[line.arrow :]) if line.arrow else head
        for head, line in zip(heads, run, strict=True)
    ]


def _with_comments(rows: list[tuple[str, str]]) -> list[str]:
    column = max((size for code, _ in rows if (size := width(code)) <= _WIDEST), default=0) + 2
    return [_padded(code, column) + comment for code, comment in rows]


def _padded(code: str, column: int) -> str:
    return code + " " * max(2, column - width(code))
