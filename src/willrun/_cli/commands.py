"""The commands. Each imports its own machinery, so that `--help` is quick."""

import gc
import os
from dataclasses import replace
from typing import Any

import click

from willrun._cli.explain import explain
from willrun._cli.fixing import fix
from willrun._cli.flags import (
    download_flags,
    machine_flags,
    output_flags,
    program_flag,
    project_flags,
    require_gpu_flag,
    requirement_flags,
    root_flag,
    split_flags,
    target_flags,
)
from willrun._cli.jupyter import jupyter
from willrun._cli.output import progress
from willrun._cli.running import run
from willrun._version import __version__

EXIT_STATUS = {"runs": 0, "fails": 1, "unknown": 3}
_OBJECTS_PER_COLLECTION, _OBJECTS_IN_A_CHECK = 100_000, 2_000_000
"""Most that is allocated stays alive, and in a check nearly all, so looking for garbage often is wasted time."""


class _CheckByDefault(click.Group):
    """Takes a command line that names no command for `check`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or self._belongs_to_check(args[0]):
            args = ["check", *args]
        return super().parse_args(ctx, args)

    def _belongs_to_check(self, word: str) -> bool:
        if word.startswith("-"):
            return word not in ("-h", "--help", "--version")
        return word not in self.commands and ("/" in word or os.sep in word or os.path.lexists(word))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_CheckByDefault, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="willrun %(version)s")
def cli() -> None:
    """Will this run on that machine? If not, why, and what will?

    With no command, willrun checks the active Python environment.

    Exit status: 0 runs, 1 fails, 2 bad usage or unreadable input, 3 could not tell.
    """
    gc.set_threshold(_OBJECTS_PER_COLLECTION, 2, 2)


@cli.command(short_help="Judge whether packages or binaries will run.")
@target_flags
@program_flag
@requirement_flags
@download_flags
@click.option("--verify", is_flag=True, help="Really import every package. This executes their code.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each import of --verify. The default is 300.")
@click.option("--no-cache", is_flag=True, help="Read everything again, and store nothing for the next time.")
@require_gpu_flag
@machine_flags
@project_flags
@output_flags
def check(targets: tuple[str, ...], verify: bool, timeout: float | None, no_cache: bool, **flags: Any) -> int:
    """Judge an environment, folder, wheel, binary, image, requirement or lock file.

    The default is the active environment, else ./.venv, else `python` on PATH. No package is executed,
    except with --verify, which imports them: under qemu-user if another CPU is named.

    With no machine flag, it is judged for the machines that [tool.willrun] in pyproject.toml promises, if any.
    """
    gc.set_threshold(_OBJECTS_IN_A_CHECK, 1, 1)
    from willrun._commands.project_check import check_project
    from willrun._report.as_json import report_json
    from willrun._report.findings import write_report

    project = {name: flags.pop(name) for name in ("strict", "config", "no_config")}
    options, output = split_flags(flags)
    options = replace(options, coverage=output.format == "html", cache=not no_cache)
    if timeout is not None and not verify:
        raise click.UsageError("--timeout goes with --verify.")
    with progress() as step:
        report = check_project(targets, options, step, verify=verify, timeout=timeout, **project)
    if report.groups:
        from willrun._report.fleet import write_fleet

    output.emit(report, write_fleet if report.groups else write_report, report_json)
    gc.freeze()  # Otherwise Python takes it all apart on its way out.
    return EXIT_STATUS[report.verdict]


@cli.command(short_help="Give the minimum machine, and what each binary requires.")
@target_flags
@program_flag
@requirement_flags
@root_flag
@output_flags
def needs(targets: tuple[str, ...], **flags: Any) -> int:
    """Give the minimum machine, and what each binary requires. Two releases of a package are compared."""
    from willrun._commands.needs import needs
    from willrun._report.as_json import needs_json
    from willrun._report.listings import write_needs

    options, output = split_flags(flags)
    with progress() as step:
        found = needs(targets, options, step)
    output.emit(found, write_needs, needs_json)
    return EXIT_STATUS["unknown" if any(item.blocking for item in found.skipped) else "runs"]


@cli.command()
@machine_flags
@click.option("--slurm", is_flag=True, help="Describe every node of a Slurm cluster, by a short job on each.")
@click.option("--partition", metavar="NAME", help="With --slurm: only this partition.")
@click.option(
    "--timeout", type=click.FloatRange(0.1, 86400), metavar="SECONDS", help="For each node. The default is 60."
)
@click.option("--srun-option", metavar="OPTION", multiple=True, help="Passed to srun: --srun-option=--account=lab.")
@output_flags
def machine(
    slurm: bool, partition: str | None, timeout: float | None, srun_option: tuple[str, ...], **flags: Any
) -> int:
    """Describe this machine, or the one that the flags name.

    Its JSON is a profile for `check --machine`, and holds no host or user name.
    """
    from willrun._commands.machine import describe_machine
    from willrun._report.as_json import machine_json
    from willrun._report.listings import write_machine

    options, output = split_flags(flags)
    if slurm:
        from willrun._machine.cluster.fleets import to_json
        from willrun._machine.cluster.slurm import gather
        from willrun._report.fleet import write_nodes

        parts = (options.cpu, options.gpu, options.driver, options.cuda, options.os, options.glibc)
        if any(parts) or options.machine or options.root:
            raise click.UsageError("--slurm describes the nodes as they are, so it takes no other machine flag.")
        with progress() as step:
            fleet = gather(partition, timeout or 60, srun_option, step)
        output.emit(fleet, write_nodes, to_json)
        return EXIT_STATUS["unknown" if any(node.machine is None for node in fleet.nodes) else "runs"]
    if partition or timeout or srun_option:
        raise click.UsageError("--partition, --timeout and --srun-option go with --slurm.")
    report = describe_machine(options)
    output.emit(report, write_machine, machine_json)
    return EXIT_STATUS[report.verdict]


cli.add_command(fix)
cli.add_command(run)
cli.add_command(jupyter)
cli.add_command(explain)
