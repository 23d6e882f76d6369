"""An edit to ResNet-50, from a client to `cnnspec lsp` and back, against building it and running torchinfo."""

import asyncio
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from benchmarks.checking import RESNET, params_by_torchinfo
from benchmarks.harness import Row, race

URI = RESNET.as_uri()
TEXT = RESNET.read_text(encoding="utf-8")
EVERYTHING = types.Range(types.Position(0, 0), types.Position(TEXT.count("\n"), 0))


class Editor:
    def __init__(self) -> None:
        self.client = LanguageClient("benchmark", "1")
        self.published: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.put_nowait(params))
        self.versions = count(1)

    async def start(self) -> None:
        await self.client.start_io(sys.executable, "-m", "cnnspec", "lsp")
        await self.client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(URI, "cnn", 0, TEXT)))
        assert not (await self.published.get()).diagnostics

    async def edit(self, last_step: str, codes: list[str], hint: str) -> None:
        """Sends a text that the server has never seen, and waits for its diagnostics and for all its hints."""
        version = next(self.versions)
        change = types.TextDocumentContentChangeWholeDocument(TEXT.replace("fc(classes)", last_step.format(version)))
        document = types.VersionedTextDocumentIdentifier(version, URI)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        request = types.InlayHintParams(types.TextDocumentIdentifier(URI), EVERYTHING)
        hints = await self.client.text_document_inlay_hint_async(request)
        answer = await self.published.get()
        assert (answer.version, [found.code for found in answer.diagnostics]) == (version, codes)
        assert hints and str(hints[-1].label).startswith(hint.format(version))

    async def stop(self) -> None:
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()


CASES = {
    "an edit that checks": ("fc(classes + {} - classes)", [], "{}, "),
    "an edit that breaks a shape": ("conv(3 * classes * {}, 1, groups=3)", ["groups-mismatch"], "1x1x2048"),
    "a half-typed line": ("fc(classes + {},", ["syntax"], "1x1x2048"),
}


def run() -> Iterator[Row]:
    with asyncio.Runner() as runner:
        editor = Editor()
        runner.run(editor.start())
        try:
            for case, edit in CASES.items():
                answer = partial(lambda edit: runner.run(editor.edit(*edit)), edit)
                yield Row(case, race({"cnnspec": answer, "torchinfo": params_by_torchinfo}))
        finally:
            runner.run(editor.stop())
