"""`cnnspec check`: shapes and budgets."""

import json
import sys
from typing import TYPE_CHECKING

import click

from cnnspec.cli.options import spec_options
from cnnspec.cli.output import show_diagnostics

if TYPE_CHECKING:
    from cnnspec.checker import Overrides


@click.command("check")
@click.argument("paths", nargs=-1, required=True)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
@spec_options
def command(paths: tuple[str, ...], form: str, overrides: "Overrides") -> None:
    """Check the shapes and budgets of specs."""
    from cnnspec.checker import check_file

    reports = [check_file(path, overrides) for path in paths]
    if form == "json":
        click.echo(json.dumps({"version": 1, "specs": [report.as_json() for report in reports]}))
    for report in reports if form == "text" else ():
        show_diagnostics(report.diagnostics)
        if report.ok and (net := report.network):
            click.echo(f"{report.path}: ok, {net.params:,} params, {net.macs:,} MACs")
    sys.exit(not all(report.ok for report in reports))
