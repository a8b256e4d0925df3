"""Many machines from files: profiles, folders of them, what `machine --slurm` saves, and Kubernetes node lists."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from willrun._machine.cluster.kubernetes import is_node_list, read_nodes
from willrun._machine.profile import SCHEMA, from_profile, load_text, name_of, parse_profile, read_profile, to_profile
from willrun._model.errors import WillrunError
from willrun._model.fleet import Fleet, Node
from willrun._model.machine import Machine

MAX_NODES = 100_000
_MAX_LIST = 512 << 20
_TELLING = 4096
"""Characters at the start of a profile, which hold its hardware. The rest lists libraries."""
_Known = dict[tuple[int, str], dict[str, Machine]]
"""Machines by the text of their profile, under its length and start."""


def to_json(fleet: Fleet) -> dict[str, Any]:
    """Each kind of machine is written once, and nodes refer to it by number."""
    kinds = {machine: None for node in fleet.nodes if (machine := node.machine) is not None}
    numbers = {machine: number for number, machine in enumerate(kinds)}
    return {
        "schema": SCHEMA,
        "machines": [
            {
                "name": node.name,
                "profile": None if node.machine is None else numbers[node.machine],
                "problem": node.problem,
            }
            for node in fleet.nodes
        ],
        "profiles": [to_profile(machine) for machine in kinds],
    }


def read_fleet(paths: Sequence[str]) -> Fleet | None:
    """None if the paths are just one plain profile."""
    nodes: list[Node] = []
    known: _Known = {}
    plain = len(paths) == 1 and not os.path.isdir(paths[0])
    for path in paths:
        folder = os.path.isdir(path)
        files = sorted(map(str, Path(path).glob("*.json"))) if folder else [path]
        if not files and not os.access(path, os.R_OK | os.X_OK):
            raise WillrunError(f"{path}: permission denied")
        if not files:
            raise WillrunError(f"{path}: the folder has no profiles (*.json)")
        _require_room(len(nodes) + len(files), f"{path}: ")
        for file in files:
            try:
                listed = _read(file, known, pipes=not folder)
            except WillrunError as error:
                if not folder:
                    raise WillrunError(f"{file}: {error}") from None
                listed = [Node(name=name_of(file), machine=None, problem=str(error))]  # as a job that died leaves it
            plain &= isinstance(listed, Machine)
            nodes += [Node(name=name_of(file), machine=listed)] if isinstance(listed, Machine) else listed
            _require_room(len(nodes), f"{path}: ")
    if not nodes:
        raise WillrunError(f"{paths[0]}: it lists no machines")
    return None if plain else Fleet(nodes=tuple(nodes), scheduler="kubernetes" if nodes[0].hostname else "slurm")


def _require_room(nodes: int, where: str = "") -> None:
    if nodes > MAX_NODES:
        raise WillrunError(f"{where}more than {MAX_NODES:,} machines")


def _read(file: str, known: _Known, *, pipes: bool) -> Machine | list[Node]:
    """Like machines save the same text, which is parsed once."""
    content = read_profile(file, _MAX_LIST, pipes=pipes)
    # Hashing the whole of each text would take as long as reading it.
    alike = known.setdefault((len(content), content[:_TELLING]), {})
    machine = next(iter(alike.values())) if len(alike) == 1 and content == next(iter(alike)) else alike.get(content)
    if machine is None:
        data = parse_profile(content)
        if isinstance(data, dict) and is_node_list(data):
            _require_room(len(items) if isinstance(items := data.get("items"), list) else 1)
            return read_nodes(data)
        if isinstance(data, dict) and isinstance(data.get("machines"), list) and isinstance(data.get("profiles"), list):
            _require_room(max(len(data["machines"]), len(data["profiles"])))
            return _saved_nodes(data["machines"], [from_profile(profile) for profile in data["profiles"]])
        machine = alike[content] = from_profile(data)
    return machine


def _saved_nodes(rows: list[Any], machines: list[Machine]) -> list[Node]:
    nodes = []
    for row in rows:
        number = row.get("profile") if isinstance(row, dict) else -1
        is_valid = number is None or (type(number) is int and 0 <= number < len(machines))
        if not (is_valid and isinstance(row.get("name"), str)):
            raise WillrunError("each of its machines must have a name, and the number of one of its profiles or null")
        name, said = load_text(row["name"], "a machine's name"), row.get("problem")
        problem = (said if said and isinstance(said, str) else "it did not answer") if number is None else None
        nodes.append(Node(name=name, machine=None if number is None else machines[number], problem=problem))
    return nodes
