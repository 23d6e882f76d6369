"""The canonical layout of a spec. Which steps share a line is the author's choice, and can carry meaning."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise, zip_longest

from cnnspec.diagnostics import CallError, Source, SpecError
from cnnspec.syntax import tree
from cnnspec.syntax.formatter.columns import align
from cnnspec.syntax.formatter.lines import lay_out
from cnnspec.syntax.formatter.pieces import nodes_of, pieces_of
from cnnspec.syntax.parser import parse


def format_text(text: str) -> str:
    """Raises `SpecError` if the text does not parse. Names keep their letter case: see `checker.canonical`.

    >>> format_text("MODEL m{input( 32 X 32 × 3 , )}")
    'model m { input(32x32x3) }\\n'
    """
    return format_file(parse(Source("<text>", text)), {})


def format_file(file: tree.File, spellings: Mapping[int, str]) -> str:
    """`spellings` gives new text for the names at some offsets. The result is parsed again, and must mean the same."""
    if file.diagnostics:
        raise SpecError(file.diagnostics)
    spellings = {**_spellings_of_in(file), **spellings}
    text = align(lay_out(pieces_of(file, spellings)))
    if text != file.source.text:
        again = parse(Source(file.source.path, text))
        if again.diagnostics:
            raise CallError(f"cannot format {file.source.path}: once formatted, {again.diagnostics[0].message}")
        same_tree = all(old == new for old, new in zip_longest(_meaning(file, spellings), _meaning(again, {})))
        if not same_tree or _comments(text) != _comments(file.source.text):
            raise CallError(f"cannot format {file.source.path}: the canonical layout would change its meaning")
    return text


def _comments(text: str) -> list[str]:
    return [found.rstrip() for found in re.findall(tree.COMMENT_OR_STRING, text) if found.startswith("#")]


def _spellings_of_in(file: tree.File) -> dict[int, str]:
    """No user's name can be `in`, so `IN.Channels` has only one reading."""
    names = (node for node in nodes_of(file) if isinstance(node, tree.Name))
    return {name.span.start: name.text.lower() for name in names if name.text.lower().partition(".")[0] == "in"}


def _meaning(file: tree.File, spellings: Mapping[int, str]) -> Iterator[object]:
    """All that the checker reads: the tree without its places, and which steps share a line."""
    text = file.source.text
    for node in nodes_of(file):
        match node:
            case tree.Name():
                yield spellings.get(node.span.start, node.text)
            case tree.Constant():
                yield type(node.value), node.value
            case tree.Attribute():
                yield tree.Attribute, node.name.lower()
            case tree.Body():
                yield len(node.steps), ["\n" in text[a.span.end : b.span.start] for a, b in pairwise(node.steps)]
            case _:
                yield type(node), *map(_outline, node[1:])


def _outline(field: object) -> object:
    if type(field) is tuple:
        return len(field)
    return type(field) if isinstance(field, tuple) else field
