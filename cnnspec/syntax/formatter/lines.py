"""The formatter's second pass: pieces to indented lines."""

from dataclasses import dataclass, field

from cnnspec.syntax.formatter.pieces import CLOSERS, OPENERS, Piece

_INDENT = 2


@dataclass(slots=True)
class Line:
    """Code, a comment, both or neither."""

    indent: int = 0
    """Where its steps start. A branch's bar hangs to the left of that."""
    parts: list[str] = field(default_factory=list)
    comment: str = ""
    arrow: int | None = None
    """Which of the parts is the `->` of the line's last step, unless an earlier step has one too."""


@dataclass(slots=True)
class _Bracket:
    opener: str
    outer: int
    inner: int


def lay_out(pieces: list[Piece]) -> list[Line]:
    lines: list[Line] = []
    brackets = [_Bracket("{", 0, 0)]
    has_arrow = False
    for piece in pieces:
        bracket = brackets[-1]
        if piece.kind == "BAR":
            bracket.inner = bracket.outer + 2 * _INDENT
        if piece.breaks or not lines:
            _start_line(lines, piece, bracket)
            has_arrow = False
        elif piece.spaced:
            lines[-1].parts.append(" ")
        line = lines[-1]
        if piece.text == "->":
            line.arrow = None if has_arrow or piece.breaks else len(line.parts)
            has_arrow = True
        elif piece.starts_step or piece.text in ("}", "|"):
            line.arrow = None
        line.parts.append(piece.text + "," * piece.comma)
        if piece.text in OPENERS:
            outer = bracket.inner if piece.text == "{" else line.indent
            brackets.append(_Bracket(piece.text, outer, outer + _INDENT))
        elif piece.text in CLOSERS:
            brackets.pop()
    return lines[:-1]


def _start_line(lines: list[Line], piece: Piece, bracket: _Bracket) -> None:
    """Writes the comments before `piece`, and the margin of its line."""
    last = lines[-1].parts[-1] if lines else ""
    stands_alone = piece.starts_step or piece.text in ("{", "}", "|", "") or (last, piece.text) == ("}", "else")
    continues = bracket.opener == "{" and not stands_alone
    indent = bracket.inner + 2 * _INDENT * continues
    margin = " " * (indent - _INDENT * (piece.kind == "BAR"))
    may_skip = bool(lines) and last not in OPENERS
    for text, breaks in piece.comments:
        if breaks == 0 and lines:
            lines[-1].comment = text
            continue
        if breaks > 1 and may_skip:
            lines.append(Line())
        lines.append(Line(indent, [margin], text))
        may_skip = True
    if piece.text in CLOSERS:
        indent, margin = bracket.outer, " " * bracket.outer
    elif piece.breaks > 1 and may_skip:
        lines.append(Line())
    lines.append(Line(indent, [margin]))
