"""`cnnspec fmt`: the canonical layout."""

import codecs
import os
import sys
from pathlib import Path

import click

from cnnspec.cli.options import exclude_option
from cnnspec.cli.output import show_diagnostics
from cnnspec.diagnostics import CallError, SpecError
from cnnspec.diagnostics.text import printable
from cnnspec.diagnostics.wording import listed


@click.command("fmt")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--check", "only_check", is_flag=True, help="Write nothing; show each change, and exit 1 if there is one."
)
@exclude_option
def command(paths: tuple[str, ...], only_check: bool, excluded: tuple[str, ...]) -> None:
    """Give specs the canonical layout, keeping comments and which steps share a line.

    PATH is a spec or a folder, rewritten in place. With - or zoo:NAME, the result goes to standard output.
    """
    from cnnspec.gate.discovery import find_specs, is_excluded

    if not (found := find_specs(paths)):
        raise CallError(f"no .cnn file in {listed(paths, 'or')}")
    status = 0
    for spec in (spec for spec in found if not is_excluded(spec, excluded)):
        try:
            status = max(status, _format(spec, only_check))
        except SpecError as error:
            show_diagnostics(error.diagnostics, err=True)
            status = max(status, 1)
        except CallError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            status = 2
    sys.exit(status)


def _format(spec: str, only_check: bool) -> int:
    from cnnspec.checker.canonical import canonical_text
    from cnnspec.checker.sources import read_source
    from cnnspec.gate.discovery import names_a_file

    source = read_source(spec)
    text = canonical_text(source)
    if only_check and text != source.text:
        from cnnspec.views.text_diff import unified_diff

        click.echo("\n".join(map(printable, unified_diff(source.path, source.text, text))))
        return 1
    if not only_check and not names_a_file(spec):
        click.echo(text.encode(), nl=False)
    elif text != source.text:
        _rewrite(Path(spec), text)
        click.echo(f"formatted {printable(spec)}", err=True)
    return 0


def _rewrite(path: Path, text: str) -> None:
    """Line ends and a BOM stay as they are: they are the business of git and the editor."""
    from cnnspec.files import write_whole

    if not path.is_file() or not os.access(path, os.W_OK):
        raise CallError(f"cannot write {path}: it is {'read-only' if path.is_file() else 'not a regular file'}")
    old = path.read_bytes()
    new = (text.replace("\n", "\r\n") if b"\r\n" in old else text).encode()
    write_whole(path, codecs.BOM_UTF8 * old.startswith(codecs.BOM_UTF8) + new)
