"""A file's outline: its model, blocks and constants, and the labelled steps inside them."""

from collections.abc import Iterable, Iterator

from lsprotocol import types

from cnnspec.lsp.documents import Document
from cnnspec.syntax import tree


def outline(document: Document, nodes: Iterable[tree.Node]) -> Iterator[types.DocumentSymbol]:
    for node in nodes:
        inner = outline(document, () if isinstance(node, tree.Call | tree.Let) else tree.children(node))
        match node:
            case tree.Definition(name=name, is_model=is_model):
                kind = types.SymbolKind.Class if is_model else types.SymbolKind.Function
            case tree.Let(name=name):
                kind = types.SymbolKind.Constant
            case tree.Step(label=tree.Name() as name):
                kind = types.SymbolKind.Field
            case _:
                yield from inner
                continue
        whole, word = map(document.documents.range, (node.span, name.span))
        yield types.DocumentSymbol(name=name.text, kind=kind, range=whole, selection_range=word, children=list(inner))
