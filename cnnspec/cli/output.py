"""What every command prints in the same way."""

import os
import sys
from collections.abc import Iterable

import click

from cnnspec.diagnostics import Diagnostic
from cnnspec.diagnostics.text import render


def wants_colour(err: bool = False) -> bool:
    return (sys.stderr if err else sys.stdout).isatty() and not os.environ.get("NO_COLOR")


def terminal_columns() -> int:
    """80 unless standard output is a terminal, so that a saved table does not depend on the window."""
    return (sys.stdout.isatty() and os.get_terminal_size(sys.stdout.fileno()).columns) or 80


def show_diagnostics(diagnostics: Iterable[Diagnostic], err: bool = False) -> None:
    for diagnostic in diagnostics:
        click.echo(render(diagnostic, wants_colour(err)) + "\n", err=err)
