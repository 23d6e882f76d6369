"""`cnnspec zoo`: list the specs that ship with cnnspec, or print one."""

import click


@click.command("zoo")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the specs that ship with cnnspec, or print one."""
    from cnnspec.analysis.costs import show_count
    from cnnspec.checker import check
    from cnnspec.checker.sources import ZOO, read_source, zoo_names
    from cnnspec.ir.shapes import show

    if name:
        click.echo(read_source(ZOO + name.removeprefix(ZOO)).text, nl=False)
        return
    click.echo(f"{'name':<13}{'input':<10}{'params':>7}{'MACs':>7}  what it is")
    for source in (read_source(ZOO + name) for name in zoo_names()):
        net = check(source).network
        shape, params, macs = (show(net.input.shape), show_count(net.params), show_count(net.macs)) if net else [""] * 3
        title = source.lines[0].removeprefix("# ").removesuffix(".")
        click.echo(f"{source.path.removeprefix(ZOO):<13}{shape:<10}{params:>7}{macs:>7}  {title}")
