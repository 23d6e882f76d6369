"""The protocol: which request goes where, and when diagnostics are sent."""

import asyncio
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from cnnspec.checker.canonical import canonical_text
from cnnspec.diagnostics import CallError, Span, SpecError
from cnnspec.lsp import names, problems
from cnnspec.lsp.completion import completions
from cnnspec.lsp.documents import Document, Documents
from cnnspec.lsp.hints import inlay_hints
from cnnspec.lsp.hover import hover
from cnnspec.lsp.symbols import outline

Answer = TypeVar("Answer", bound=Callable[[Document, Any], object])

_QUICK = 0.05  # seconds. A slower check waits for a pause in the typing, so that edits do not queue up behind it.
_PAUSE = 0.2

# Whole texts are synchronised: pygls applies partial edits by Python's line ends, which are more than the protocol's.
server = LanguageServer("cnnspec", version("cnnspec"), types.TextDocumentSyncKind.Full)
_documents = Documents()
_waiting: dict[str, asyncio.TimerHandle] = {}


def _answers(method: str, options: object = None) -> Callable[[Answer], Answer]:
    """Registers the answer to a request about one open document."""

    def register(answer: Answer) -> Answer:
        def handle(params: Any) -> object:
            document = _documents.get(params.text_document.uri)
            return answer(document, params) if document else None

        server.feature(method, options)(handle)
        return answer

    return register


def _publish(document: Document) -> None:
    found = problems.diagnostics(document)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(document.uri, found, document.version))


def _cancel(uri: str) -> None:
    if timer := _waiting.pop(uri, None):
        timer.cancel()


def _check_again(stale: list[Document], edited: str = "") -> None:
    for document in stale:
        _cancel(document.uri)
        if document.check_seconds < _QUICK:
            _publish(document)
        else:
            _waiting[document.uri] = asyncio.get_running_loop().call_later(_PAUSE, _publish, document)
    # An editor asks for new hints only in the buffer that it changed.
    imported = {key for document in stale for key in document.imported}
    others = [other for other in _documents if other.uri != edited and (other in stale or other.key in imported)]
    workspace = server.client_capabilities.workspace
    if others and workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
        server.workspace_inlay_hint_refresh(None)


@server.feature(types.INITIALIZE)
def _initialize(params: types.InitializeParams) -> None:
    chosen = server.workspace.position_encoding or types.PositionEncodingKind.Utf16
    _documents.encoding = types.PositionEncodingKind(chosen).value


@server.feature(types.INITIALIZED)
def _watch_files(params: types.InitializedParams) -> None:
    workspace = server.client_capabilities.workspace
    if workspace and workspace.did_change_watched_files and workspace.did_change_watched_files.dynamic_registration:
        options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher("**/*.cnn")])
        watch = types.Registration("specs", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        server.client_register_capability(types.RegistrationParams([watch]))


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _open(params: types.DidOpenTextDocumentParams) -> None:
    opened = params.text_document
    _check_again(_documents.put(opened.uri, opened.text, opened.version), opened.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _change(params: types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    text = server.workspace.get_text_document(uri).source
    _check_again(_documents.put(uri, text, params.text_document.version), uri)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _save(params: types.DidSaveTextDocumentParams) -> None:
    """Reads the imports again, for editors that do not watch files."""
    if document := _documents.get(params.text_document.uri):
        document.forget_report()
        _check_again([document])


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _close(params: types.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    _cancel(uri)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
    _check_again(_documents.close(uri))


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _files_changed(params: types.DidChangeWatchedFilesParams) -> None:
    _check_again(list(dict.fromkeys(stale for change in params.changes for stale in _documents.changed(change.uri))))


@_answers(types.TEXT_DOCUMENT_INLAY_HINT)
def _hints(document: Document, params: types.InlayHintParams) -> list[types.InlayHint]:
    return list(inlay_hints(document, document.offset(params.range.start), document.offset(params.range.end)))


@_answers(types.TEXT_DOCUMENT_HOVER)
def _hover(document: Document, params: types.HoverParams) -> types.Hover | None:
    found = hover(document, document.offset(params.position))
    return found and types.Hover(types.MarkupContent(types.MarkupKind.Markdown, found[0]), _documents.range(found[1]))


@_answers(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=list('(=."/')))
def _complete(document: Document, params: types.CompletionParams) -> list[types.CompletionItem]:
    return completions(document, document.offset(params.position))


@_answers(types.TEXT_DOCUMENT_DEFINITION)
def _definition(document: Document, params: types.DefinitionParams) -> types.Location | None:
    span = names.definition(names.trail_to(document.module.file, document.offset(params.position)), document.report)
    return span and _documents.location(span)


@_answers(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix]))
def _fixes(document: Document, params: types.CodeActionParams) -> list[types.CodeAction]:
    if params.context.only and types.CodeActionKind.QuickFix not in params.context.only:
        return []
    return list(problems.quick_fixes(document, document.offset(params.range.start), document.offset(params.range.end)))


@_answers(types.TEXT_DOCUMENT_FORMATTING)
def _format(document: Document, params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    source = document.source
    try:
        text = canonical_text(source, document.read)
    except SpecError:
        return []  # its diagnostics are already on show
    except CallError as error:
        server.window_show_message(types.ShowMessageParams(types.MessageType.Warning, str(error)))
        return []
    everything = _documents.range(Span(source, 0, len(source.text)))
    return [] if text == source.text else [types.TextEdit(everything, document.with_its_line_ends(text))]


@_answers(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def _symbols(document: Document, params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    return list(outline(document, document.module.file.items))
