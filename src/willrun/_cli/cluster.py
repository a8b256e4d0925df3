"""`willrun machine --slurm`."""

from collections.abc import Sequence

import click

from willrun._cli.output import Output, progress
from willrun._machine.cluster.fleets import to_json
from willrun._machine.cluster.slurm import gather
from willrun._model.options import Options
from willrun._report.fleet import write_nodes


def describe_cluster(
    partition: str | None, timeout: float, extra: Sequence[str], options: Options, output: Output
) -> int:
    """Ask each node what it has, print the answers, and return the exit status."""
    parts = (options.cpu, options.gpu, options.driver, options.cuda, options.os, options.glibc)
    if any(parts) or options.machine or options.root:
        raise click.UsageError("--slurm describes the nodes as they are, so it takes no other machine flag.")
    with progress() as step:
        fleet = gather(partition, timeout, extra, step)
    output.emit(fleet, write_nodes, to_json)
    return 3 if any(node.machine is None for node in fleet.nodes) else 0
