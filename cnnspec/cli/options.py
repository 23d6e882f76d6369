"""The argument and options that every command on a spec shares."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from cnnspec.cli.output import show_diagnostics

if TYPE_CHECKING:
    from cnnspec.checker import Overrides
    from cnnspec.ir import Network

spec_argument = click.argument("spec")
budget_option = click.option(
    "--budget", "budgets", metavar="LIMIT", multiple=True, help="Add a limit, as in 'params <= 1M'."
)
exclude_option = click.option(
    "--exclude", "excluded", metavar="GLOB", multiple=True, help="Pass over the files and folders that match."
)


def spec_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--set` and `--input`, which reach the command as `overrides`."""

    @click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, help="Set a parameter of the model.")
    @click.option("--input", "shape", metavar="HxWxC", help="Use this input shape; `->` shapes are then not checked.")
    @wraps(command)
    def with_overrides(*args: Any, settings: tuple[str, ...], shape: str | None, **kwargs: Any) -> None:
        from cnnspec.checker import Overrides

        command(*args, overrides=Overrides(dict(map(_setting, settings)), shape), **kwargs)

    return with_overrides


def _setting(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise click.BadParameter(f"write NAME=VALUE, as in classes=100, not {text!r}", param_hint="--set")
    return name.strip(), value.strip()


def load_network(spec: str, overrides: "Overrides") -> "Network":
    """The checked network. Its warnings go to standard error."""
    from cnnspec.checker import check_file

    report = check_file(spec, overrides)
    network = report.checked_network()
    show_diagnostics(report.diagnostics, err=True)
    return network
