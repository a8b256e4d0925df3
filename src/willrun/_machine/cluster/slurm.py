"""Gathers the profiles of a Slurm cluster's nodes, by running `willrun machine` on each through `srun`."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from willrun._machine.profile import from_profile
from willrun._model.errors import WillrunError
from willrun._model.fleet import Fleet, Node
from willrun._model.machine import Machine

_MAX_PARALLEL_JOBS = 32
_GRACE_SECONDS = 5
_USABLE_STATES = ("idle", "mixed", "allocated", "completing", "planned", "reserved")


class _NodeInfo(NamedTuple):
    """What `sinfo` says of a node."""

    partition: str
    state: str
    has_gpus: bool


def gather(partition: str | None, timeout: float, extra: Sequence[str], progress: Callable[[str], None]) -> Fleet:
    """Every node's profile. A node that is down, busy past the timeout or broken has the reason instead."""
    listed = _list_nodes(partition, timeout)
    running: set[subprocess.Popen[str]] = set()
    pool = ThreadPoolExecutor(_MAX_PARALLEL_JOBS)
    try:
        nodes: list[Node] = []
        for node in pool.map(lambda name: _ask(name, listed[name], timeout, extra, running), listed):
            progress(f"{node.name} ({len(nodes) + 1} of {len(listed)})")
            nodes.append(node)
        return Fleet(nodes=tuple(nodes))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in list(running):  # After Ctrl-C. On SIGTERM, srun cancels its job.
            process.terminate()


def _list_nodes(partition: str | None, timeout: float) -> dict[str, _NodeInfo]:
    if not (shutil.which("sinfo") and shutil.which("srun")):
        raise WillrunError("--slurm needs Slurm's sinfo and srun on PATH: run it on a login node")
    command = ["sinfo", "--Node", "--noheader", "--format=%N|%R|%T|%G"]
    if partition:
        command.append(f"--partition={partition}")
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=max(timeout, 30))
    except subprocess.TimeoutExpired:
        raise WillrunError("sinfo did not answer: is the Slurm controller up?") from None
    if done.returncode:
        raise WillrunError(f"sinfo failed: {_last_line(done.stderr)}")
    nodes: dict[str, _NodeInfo] = {}
    for row in (line.split("|") for line in done.stdout.splitlines()):
        if len(row) == 4:
            nodes.setdefault(row[0].strip(), _NodeInfo(row[1], row[2], "gpu" in row[3]))
    if not nodes:
        raise WillrunError(f"Slurm lists no nodes{f' in the partition {partition}' if partition else ''}")
    return nodes


def _ask(
    name: str, listed: _NodeInfo, timeout: float, extra: Sequence[str], running: set["subprocess.Popen[str]"]
) -> Node:
    # A `*` marks a node that does not respond, and a `~` one that a job would power up.
    if not listed.state.startswith(_USABLE_STATES) or listed.state.endswith(("*", "~")):
        return Node(name=name, machine=None, problem=f"Slurm lists it as {listed.state}")
    job = [f"--nodelist={name}", f"--partition={listed.partition}", "--nodes=1", "--ntasks=1", "--job-name=willrun"]
    job += [f"--time={int(timeout // 60) + 1}", "--input=none", "--quiet"]
    if listed.has_gpus:
        job.append("--gres=gpu:1")  # A job sees only the GPUs that it asked for.
    command = ["srun", *job, *extra, sys.executable, "-m", "willrun", "machine", "--json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, errors="replace"
    ) as process:
        running.add(process)
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            process.kill()
            return Node(name=name, machine=None, problem=f"it did not answer within {timeout:g} seconds")
        finally:
            running.discard(process)
    try:
        return Node(name=name, machine=_parse(output))
    except (ValueError, WillrunError):
        return Node(name=name, machine=None, problem=f"it gave no profile: {_last_line(errors)}")


@lru_cache(maxsize=256)
def _parse(output: str) -> Machine:
    """The profile in a job's output, around which a site's prolog and epilog may print."""
    return from_profile(json.JSONDecoder().raw_decode(output, output.index('{\n  "schema"'))[0])


def _last_line(text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip()]
    return next((line for line in reversed(lines) if "Exited with" not in line), "no message")[:200]
