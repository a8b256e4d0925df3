"""Which GPUs is a library built for? The oracle is NVIDIA's cuobjdump."""

import hashlib
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scoreboard.cache import Cache
from scoreboard.installers import create_conda
from scoreboard.product import reading_report, willrun
from scoreboard.suite import Score, Suite, Target
from scoreboard.tools import Command, ScoreboardError, build_step, last_words, require

# Older releases abort on the output of CUDA 13, and newer ones on Kepler code.
CUOBJDUMP = "cuda-cuobjdump=12.9.82"


@dataclass(frozen=True)
class Targets:
    sass: frozenset[str]
    ptx: frozenset[str]

    @classmethod
    def of(cls, row: Mapping[str, Iterable[str]], suffix: str = "") -> "Targets":
        return cls(*(frozenset(row[kind + suffix if kind + suffix in row else kind]) for kind in ("sass", "ptx")))

    def __or__(self, other: "Targets") -> "Targets":
        return Targets(self.sass | other.sass, self.ptx | other.ptx)

    def __str__(self) -> str:
        sass, ptx = (
            " ".join(sorted((name.partition("_")[2] for name in names), key=lambda n: (len(n.rstrip("af")), n)))
            for names in (self.sass, self.ptx)
        )
        return f"sm {sass or 'none'}, PTX {ptx or 'none'}"


@dataclass(frozen=True)
class GpuCase:
    id: str
    requirement: str
    python_version: str
    platform: str
    wheel: str
    sha256: str
    library: str
    loadable: Targets
    with_relocatable: Targets
    cache: Cache

    @property
    def expected(self) -> str:
        return str(self.loadable)

    @property
    def path(self) -> Path:
        return self.cache.path / "wheels" / self.sha256 / self.wheel

    def build(self) -> None:
        self.cache.ensure(f"wheels/{self.sha256}", self.wheel, self._download)

    def _download(self, folder: Path) -> None:
        tags = [f"--python-version={self.python_version}", f"--platform={self.platform}"]
        tags.append(f"--abi={self.wheel.split('-')[-2]}")
        build_step("pip", "download", "--no-deps", "--only-binary=:all:", *tags, f"--dest={folder}", self.requirement)
        if not self.path.is_file():
            raise ScoreboardError(f"pip chose another file than {self.wheel}")
        with self.path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise ScoreboardError(f"{self.wheel} does not have the recorded SHA-256")

    def commands(self) -> list[Command]:
        return [willrun("needs", self.path)]

    def score(self) -> Score:
        done = self.commands()[0].run()
        # A wheel's `.data/purelib` folder is installed at the top.
        names = (self.library, re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", self.library))
        with reading_report(done) as report:
            cuda = next((row["cuda"] for row in report["binaries"] if row["file"] in names), None)
            if cuda is None:
                return Score(False, "not listed")
            loadable, relocatable = Targets.of(cuda), Targets.of(cuda["relocatable"])
        both = loadable | relocatable
        detail = "" if both == self.with_relocatable else f"with relocatable code: {both}, not {self.with_relocatable}"
        return Score(loadable == self.loadable and not detail, str(loadable), detail)

    def measure(self) -> str | None:
        cuobjdump = install_cuobjdump(self.cache)
        with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(self.path) as wheel:
            file = Path(scratch, "library")
            with wheel.open(self.library) as member, file.open("wb") as copy:
                shutil.copyfileobj(member, copy)
            loadable, both = cuobjdump_targets(cuobjdump, file, pe=self.platform.startswith("win"))
        if (loadable, both) == (self.loadable, self.with_relocatable):
            return None
        return f"{loadable}; with relocatable code: {both}"


def install_cuobjdump(cache: Cache) -> Path:
    tools = cache.ensure("shared/cuobjdump", CUOBJDUMP, lambda at: create_conda(at / "env", [CUOBJDUMP]))
    return tools / "env/bin/cuobjdump"


def cuobjdump_targets(cuobjdump: Path, file: Path, *, pe: bool) -> tuple[Targets, Targets]:
    """The targets of the loadable section, and those of both sections."""
    if not pe:
        return _listed(cuobjdump, file), _listed(cuobjdump, "-all", file)
    # On Linux, cuobjdump sees no code in a PE file, but does read a bare section.
    found = []
    for section in (".nv_fatb", "__nv_rel"):
        bare = file.with_name(section)
        build_step("objcopy", "--output-target=binary", f"--only-section={section}", file, bare)
        found.append(_listed(cuobjdump, bare) if bare.stat().st_size else Targets(frozenset(), frozenset()))
    return found[0], found[0] | found[1]


def _listed(*arguments: str | Path) -> Targets:
    done = Command([require("nice"), *arguments]).run()
    if done.returncode != 0:
        raise ScoreboardError(f"cuobjdump failed: {last_words(done)}")
    entries = re.findall(r"^Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", done.stdout, re.MULTILINE)
    return Targets(
        frozenset(f"sm_{target}" for kind, target in entries if kind == "elf"),
        frozenset(f"compute_{target}" for kind, target in entries if kind == "ptx"),
    )


def parse(row: dict[str, Any], cache: Cache) -> GpuCase:
    # These two name a folder and a file in the cache.
    if not re.fullmatch(r"[0-9a-f]{64}", row["wheel_sha256"]):
        raise ValueError("wheel_sha256 must be 64 hex digits")
    if not re.fullmatch(r"[\w.+!]+(-[\w.+!]+){4,5}\.whl", row["wheel"]):
        raise ValueError(f"{row['wheel']!r} is not the name of a wheel")
    return GpuCase(
        id=row.get("id") or f"{row['wheel'].removesuffix('.whl')}-{row['library'].rpartition('/')[2]}",
        requirement=row["requirement"],
        python_version=row["python_version"],
        platform=row["platform"],
        wheel=row["wheel"],
        sha256=row["wheel_sha256"],
        library=row["library"],
        loadable=Targets.of(row),
        with_relocatable=Targets.of(row, "_with_relocatable"),
        cache=cache,
    )


def targets(scored: Sequence[tuple[GpuCase, Score]]) -> list[Target]:
    return [Target("The same targets as cuobjdump", sum(score.right for _, score in scored), len(scored))]


SUITE = Suite("gpu", parse, targets)
