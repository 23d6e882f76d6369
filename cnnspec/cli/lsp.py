"""`cnnspec lsp`: the language server."""

import click

from cnnspec.diagnostics import require


@click.command("lsp")
@click.option("--stdio", is_flag=True, expose_value=False, hidden=True)  # some editors add it unasked
def command() -> None:
    """Run the language server on standard input and output, for an editor."""
    require("the language server", "pygls")
    from cnnspec.lsp.server import server

    server.start_io()
