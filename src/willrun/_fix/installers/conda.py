"""A conda environment and its solver: conda, mamba or micromamba."""

import json
import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from willrun._fix.installers.layout import Layout
from willrun._fix.installers.programs import InstallError, run, run_checked
from willrun._fix.installers.secrets import hide_secrets
from willrun._model.steps import Plan, Run

Record = Mapping[str, Any]
"""One build of a package, as channels and `conda-meta` describe it."""
MAX_SOLVE = 120.0
_PROGRAMS = ("micromamba", "mamba", "conda")


class UnsolvableError(InstallError):
    """The solver answered, and found no way."""


@dataclass(frozen=True)
class Solution:
    """The packages that the solver would add and remove."""

    link: tuple[Record, ...]
    unlink: tuple[Record, ...]

    @property
    def removed(self) -> set[str]:
        return {record["name"] for record in self.unlink} - {record["name"] for record in self.link}


def exact_spec(record: Record) -> str:
    """The specification that names only this build."""
    return f"{record['name']}={record['version']}={record.get('build') or record['build_string']}"


def stem(record: Record) -> str:
    """The name of a build's folder in the cache, and of its file in `conda-meta`."""
    return exact_spec(record).replace("=", "-")


def spec_name(spec: str) -> str:
    """The package that a specification names."""
    return re.split(r"[^\w.-]", spec.rpartition("::")[2])[0]


def _public(channel: str) -> str:
    """Without a platform's folder or credentials, which the solver takes from its own settings."""
    channel = re.sub(r"/(noarch|(linux|osx|win)-\w+)/?$", "", channel)
    channel = re.sub(r"(?<=://)[^/]*@|/t/[\w-]+(?=/)", "", channel)
    return "defaults" if re.search(r"(^|/)pkgs/(main|r|msys2)$", channel) else channel


class Conda:
    """Reads a conda environment's records, and runs the solver on it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        # A scratch copy does not belong in conda's list of environments.
        self._variables = {**layout.variables, "CONDA_REGISTER_ENVS": "false"}

    @cached_property
    def _history(self) -> str:
        with suppress(OSError):
            return Path(self.layout.prefix, "conda-meta/history").read_text("utf-8", "replace")
        return ""

    @cached_property
    def program(self) -> str:
        """The kind that last changed the environment, if it is here. A path is never taken from the history."""
        variables, prefix = self.layout.variables, self.layout.prefix
        paths = [shutil.which(name, path=variables.get("PATH", "")) for name in _PROGRAMS]
        paths += [variables.get("MAMBA_EXE"), variables.get("CONDA_EXE"), f"{prefix}/bin/conda"]
        if os.path.basename(os.path.dirname(prefix)) == "envs":
            paths.append(os.path.normpath(f"{prefix}/../../bin/conda"))
        found = [path for path in paths if path and os.path.isfile(path) and os.access(path, os.X_OK)]
        if not found:
            raise InstallError("none of conda, mamba and micromamba is on PATH")
        used = re.findall(r"^# cmd: \S*?(micromamba|mamba|conda)(?:/__main__\.py)? ", self._history, re.M)
        return min(found, key=lambda path: [os.path.basename(path)] != used[-1:])

    @cached_property
    def installed(self) -> dict[str, Record]:
        records = {}
        for path in sorted(Path(self.layout.prefix, "conda-meta").glob("*.json")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(path.read_bytes())
                exact_spec(record)
                record.pop("paths_data", None)
                records[record["name"]] = record
        return records

    @cached_property
    def channels(self) -> tuple[str, ...]:
        """Those that its packages came from, the most used first."""
        names = []
        for record in self.installed.values():
            channel, url = str(record.get("channel") or ""), str(record.get("url") or "")
            is_local = url.startswith("file:") or channel.startswith("/")
            names.append(_public(url.rpartition("/")[0] if is_local and url else channel))
        known = dict.fromkeys(name for name in names if name not in ("", "<unknown>", "pypi", "<develop>"))
        return tuple(sorted(known, key=names.count, reverse=True))

    @cached_property
    def leaves(self) -> set[str]:
        """What the user asked for by name, and what nothing else depends on."""
        needed = {spec_name(spec) for record in self.installed.values() for spec in record.get("depends", ())}
        lists = re.findall(r"^# (?:update|install) specs: (.*)", self._history, re.M)
        asked = {spec_name(spec) for line in lists for spec in re.findall(r"[\[ ]['\"]([^'\"]+)", line)}
        return {name for name in self.installed if name not in needed or name in asked}

    def _words(self, verb: str, prefix: str | None, channels: Sequence[str], flags: Sequence[str]) -> list[str]:
        where = ["--override-channels", *(word for name in channels for word in ("-c", name))] if channels else []
        return [self.program, verb, *(["-p", prefix] if prefix else []), *where, *flags]

    def _ask(self, words: Sequence[str], extra: Mapping[str, str] | None = None) -> Any:
        done = run([*words, "--json"], {**self._variables, **(extra or {})}, MAX_SOLVE)
        try:
            answer = json.JSONDecoder().raw_decode(done.output[max(done.output.find("{"), 0) :])[0]
        except ValueError:
            answer = None
        if done.status == 0 and isinstance(answer, dict) and answer.get("success", True):
            return answer
        said = f"{done.output} {done.errors}"
        if re.search(r"solver_problems|Could not solve|Unsatisfiable|PackagesNotFound", said):
            raise UnsolvableError("the solver finds no way")
        if isinstance(answer, dict):
            said = str(answer.get("message") or (answer.get("log_history") or [{}])[-1].get("message") or done.errors)
        said = " ".join(hide_secrets(said, self._variables).split())[:200]
        raise InstallError(f"{os.path.basename(self.program)} failed: {said}")

    def builds(self, name: str) -> list[Record]:
        """What the channels offer, in no order."""
        try:
            answer = self._ask([*self._words("search", None, self.channels, ()), name])
        except UnsolvableError:
            return []
        return list(answer["result"].get("pkgs", ()) if "result" in answer else answer.get(name, ()))

    def solve(self, plan: Plan, glibc: str | None = None) -> Solution:
        """What `carry_out` would change, on a system with that glibc."""
        words = [*self._installing(plan), "--dry-run", "--yes"]
        overrides = {"CONDA_OVERRIDE_GLIBC": glibc} if glibc and glibc != platform.libc_ver()[1] else {}
        actions = self._ask(words, overrides).get("actions") or {}
        return Solution(tuple(actions.get("LINK", ())), tuple(actions.get("UNLINK", ())))

    def unpacked(self, records: Sequence[Record], scratch: str) -> list[str]:
        """Each package's folder in the solver's cache. Downloading runs none of a package's scripts."""
        info = self._ask([self.program, "info"])
        caches = info.get("package cache") or info.get("pkgs_dirs") or ()

        def find() -> list[str | None]:
            kept = [folder for cache in caches for folder in _cached_packages(cache)]
            return [next((folder for folder in kept if _holds(folder, record)), None) for record in records]

        folders = find()
        if absent := [exact_spec(record) for record, folder in zip(records, folders, strict=True) if not folder]:
            flags = ["--download-only", "--no-deps", "--yes", "--quiet"]
            words = [*self._words("install", _empty_environment(scratch), self.channels, flags), *absent]
            run_checked("the packages could not be downloaded", words, self._variables)
            folders = find()
        if None in folders:
            raise InstallError("the downloaded packages are not in the solver's cache")
        return list(filter(None, folders))

    def _borrowing(self, plan: Plan) -> tuple[str, dict[str, str]]:
        """The folder for a plan's build, and the links to make, each with what it leads to."""
        name, version, _ = plan.install[0].split("=")
        folder = f"opt/{name}-{version}"
        links = {f"{self.layout.prefix}/lib/{library}": f"../{folder}/lib/{library}" for library in plan.borrowed}
        return f"{self.layout.prefix}/{folder}", links

    def _installing(self, plan: Plan) -> list[str]:
        flags = ["--force-reinstall"] if plan.reinstall else []
        return [*self._words("install", self.layout.prefix, plan.channels, flags), *plan.install]

    def steps(self, plan: Plan) -> tuple[Run, ...]:
        """The commands with which the user can carry out a plan."""
        commands = [self._installing(plan)]
        if plan.borrowed:
            folder, links = self._borrowing(plan)
            create = self._words("create", folder, plan.channels, ["--yes", "--no-deps", *plan.install])
            commands = [create, ["ln", "-s", *links.values(), f"{self.layout.prefix}/lib/"]]
        name = os.path.basename(self.program)
        if shutil.which(name, path=self.layout.variables.get("PATH", "")) == self.program:
            commands[0][0] = name
        return tuple(Run(tuple(words), changes_files=True) for words in commands)

    def carry_out(self, plan: Plan) -> None:
        words, links = [*self._installing(plan), "--yes"], dict[str, str]()
        try:
            if plan.borrowed:
                folder, links = self._borrowing(plan)
                flags = ["--yes", "--no-deps", *plan.install]
                words = self._words("install", _empty_environment(folder), plan.channels, flags)
            run_checked(f"{os.path.basename(self.program)} could not install", [*words, "--quiet"], self._variables)
            for link, target in links.items():
                os.symlink(target, link)
        except OSError as error:
            raise InstallError(f"{error.filename2 or error.filename} could not be made: {error.strerror}") from error


def _empty_environment(prefix: str) -> str:
    """micromamba's own `create` would add a folder that may soon be gone to the user's list of environments."""
    Path(prefix, "conda-meta").mkdir(parents=True, exist_ok=True)
    Path(prefix, "conda-meta/history").touch()
    return prefix


def _cached_packages(folder: str) -> Iterator[str]:
    """conda keeps unpacked packages side by side, and mamba in a folder for each channel."""
    for parent, folders, _ in os.walk(folder):
        if "info" in folders:
            folders.clear()
            yield parent


def _holds(folder: str, record: Record) -> bool:
    with suppress(OSError, ValueError):
        if os.path.basename(folder) == stem(record):
            kept = json.loads(Path(folder, "info/repodata_record.json").read_bytes())
            return record.get("sha256") in (None, "", kept.get("sha256"))
    return False
