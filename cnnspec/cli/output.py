"""What every command prints in the same way."""

import os
import sys
from collections.abc import Iterable

import click

from cnnspec.diagnostics import Diagnostic
from cnnspec.diagnostics.text import render


def wants_colour(err: bool = False) -> bool:
    return (sys.stderr if err else sys.stdout).isatty() and not os.environ.get("NO_COLOR")


def show_diagnostics(diagnostics: Iterable[Diagnostic], err: bool = False) -> None:
    for diagnostic in diagnostics:
        click.echo(render(diagnostic, wants_colour(err)) + "\n", err=err)
