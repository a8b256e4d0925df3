"""`willrun jupyter`."""

import click

from willrun._cli.flags import single_option
from willrun._cli.output import say

_python = single_option("--python", metavar="EXE", help="The environment of this interpreter. Default: as for check.")
_prefix = click.option("--prefix", metavar="DIR", help="Use DIR/share/jupyter instead of the user's Jupyter folder.")


@click.group(no_args_is_help=False)
def jupyter() -> None:
    """Have a notebook say why its kernel died."""


@jupyter.command()
@_python
@click.option("--name", metavar="NAME", help="The kernel's name. The default is made from the environment's.")
@single_option("--cpu", metavar="NAME", help="Run the kernel on this CPU, under qemu-user.")
@_prefix
def install(python: str | None, name: str | None, cpu: str | None, prefix: str | None) -> int:
    """Register a supervised kernel for an environment.

    The environment needs ipykernel, and does not need willrun.
    """
    from willrun._notebook import specs

    folder, title = specs.install(python, name, cpu, prefix)
    say(f"Installed the kernel {folder.name} in {folder.parent}.")
    say(f'Choose "{title}" in Jupyter. If it dies, the next cell that you run shows why.')
    return 0


@jupyter.command()
@_python
@click.option("--name", metavar="NAME", help="Only the kernel of this name, whatever its environment.")
@_prefix
def remove(python: str | None, name: str | None, prefix: str | None) -> int:
    """Remove an environment's supervised kernels, and no others."""
    from willrun._notebook import specs

    for folder in specs.remove(python, name, prefix):
        say(f"Removed the kernel {folder.name} from {folder.parent}.")
    return 0


@jupyter.command(hidden=True, context_settings={"allow_interspersed_args": False})
@single_option("--cpu")
@click.argument("python")
@click.argument("connection_file")
@click.argument("arguments", nargs=-1)
def kernel(python: str, connection_file: str, arguments: tuple[str, ...], cpu: str | None) -> int:
    """What a kernelspec starts."""
    from willrun._notebook.kernel import run_kernel

    return run_kernel(python, connection_file, arguments, cpu)
