"""Which CPUs and GPUs each package runs on, as tables for the HTML report. Each cell has a sign as well as a colour."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from willrun._knowledge.cpus.names import feature_label, level_of, lookup_cpu
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.gpus.compatibility import fit, gfx_runs
from willrun._knowledge.gpus.limits import known_limits, limits
from willrun._model.coverage import Coverage
from willrun._model.gpu import Capability
from willrun._model.machine import Machine
from willrun._model.versions import dotted
from willrun._rules.wording import counted, listing


class Cell(NamedTuple):
    """How one package does on one kind of hardware."""

    style: str
    sign: str
    meaning: str


class Column(NamedTuple):
    """One kind of hardware, with the numbers of the machines that have it."""

    name: str
    machines: Sequence[int]
    note: str = ""


class PackageRow(NamedTuple):
    """One package, with a cell for each column."""

    name: str
    cells: Sequence[Cell]
    note: str = ""


class CoverageTable(NamedTuple):
    """Packages by kinds of hardware."""

    title: str
    axis: str
    columns: Sequence[Column]
    rows: Sequence[PackageRow]
    key: Sequence[Cell]
    generations: Sequence[tuple[str, int]] = ()
    """Headings above the columns, each with the number of columns that it spans."""
    baseline_only: Sequence[str] = ()
    """The packages that share one row, because they run on every CPU."""


_LEVELS = {"x86-64": "SSE2", "x86-64-v2": "SSE4.2", "x86-64-v3": "AVX2", "x86-64-v4": "AVX-512"}
_OLDEST_SHOWN = (5, 0)
_MAX_BASELINE_ROWS = 6
_MACHINE_CODE, _NO_CODE = Cell("good", "●", "machine code"), Cell("none", "○", "no code")
_GPU_CELLS = {"sass": _MACHINE_CODE, "ptx": Cell("part", "◐", "PTX only"), None: _NO_CODE}
_RUNS, _PARTLY = Cell("good", "●", "runs"), Cell("part", "◐", "imports, but a file that it may load later crashes")
_CRASHES, _NOT_ANALYSED = Cell("none", "○", "crashes"), Cell("", "?", "not analysed")


def coverage_tables(coverage: Sequence[Coverage], machines: Sequence[Machine]) -> list[CoverageTable]:
    """A table each for NVIDIA GPUs, AMD GPUs and x86-64 CPUs, where some package has code for them."""
    ordered = sorted(coverage, key=lambda package: package.name.lower())
    kinds = (
        (_cuda_table, [package for package in ordered if package.targets]),
        (_rocm_table, [package for package in ordered if package.gfx]),
        (_x86_table, [package for package in ordered if package.arch == "x86_64"]),
    )
    return [table(packages, machines) for table, packages in kinds if packages]


def other_cpu_needs(coverage: Sequence[Coverage]) -> list[str]:
    """A line for each package of another architecture than x86-64. Those have no levels to make columns of."""
    lines = []
    for package in sorted(coverage, key=lambda package: package.name.lower()):
        if package.arch != "x86_64":
            no_needs = "needs only the baseline" if package.analysed else "not analysed"
            lines.append(f"{package.name} ({package.arch or 'architecture not known'}): {_needs(package) or no_needs}")
    return lines


def _machines_with(hardware: object, installed: Sequence[Collection[object]]) -> list[int]:
    return [number for number, own in enumerate(installed, 1) if hardware in own]


def _generation(capability: Capability) -> str:
    known = limits(capability)
    return known.generation if known else "Newer"


def _cuda_table(packages: Sequence[Coverage], machines: Sequence[Machine]) -> CoverageTable:
    installed = [{each for gpu in cards(machine) for each in gpu.capabilities} for machine in machines]
    common = {each for each, known in known_limits().items() if each >= _OLDEST_SHOWN and not known.tegra}
    built = {target.capability for package in packages for target in package.targets}
    shown = sorted(common.union(built, *installed))
    rows = []
    for package in packages:
        cells = [_GPU_CELLS[fit(package.targets, each, package.runtime)] for each in shown]
        rows.append(PackageRow(package.name, cells, f"CUDA {dotted(package.runtime)}" if package.runtime else ""))
    columns = [Column(dotted(each), _machines_with(each, installed)) for each in shown]
    generations = [(name, len(list(run))) for name, run in groupby(shown, _generation)]
    key = list(_GPU_CELLS.values())
    return CoverageTable("NVIDIA GPU coverage", "Compute capability", columns, rows, key, generations)


def _rocm_table(packages: Sequence[Coverage], machines: Sequence[Machine]) -> CoverageTable:
    installed = [{gpu.gfx for gpu in cards(machine, "amd") if gpu.gfx} for machine in machines]
    built = {name.partition(":")[0] for package in packages for name in package.gfx}
    shown = sorted(built.union(*installed), key=lambda name: (len(name.partition(":")[0]), name))
    rows = []
    for package in packages:
        cells = [_MACHINE_CODE if any(gfx_runs(own, each) for own in package.gfx) else _NO_CODE for each in shown]
        rows.append(PackageRow(package.name, cells))
    columns = [Column(each, _machines_with(each, installed)) for each in shown]
    return CoverageTable("AMD GPU coverage", "Target", columns, rows, [_MACHINE_CODE, _NO_CODE])


def _needs(package: Coverage) -> str:
    features = sorted(package.requires) or sorted(package.later)
    names = listing((feature_label(feature, package.arch) for feature in features), limit=5)
    return names and f"{'needs' if package.requires else 'a part needs'} {names}"


def _level_cell(package: Coverage, level: str) -> Cell:
    features = lookup_cpu(level).features or frozenset()
    if not package.requires <= features:
        return _CRASHES
    if not package.analysed:
        return _NOT_ANALYSED
    return _RUNS if package.later <= features else _PARTLY


def _x86_table(packages: Sequence[Coverage], machines: Sequence[Machine]) -> CoverageTable:
    baseline = [package for package in packages if package.analysed and not (package.requires or package.later)]
    merged = baseline if len(baseline) > _MAX_BASELINE_ROWS else []
    rows = [
        PackageRow(package.name, [_level_cell(package, level) for level in _LEVELS], _needs(package))
        for package in packages
        if package not in merged
    ]
    if merged:
        rows.append(PackageRow(counted(len(merged), "other package" if rows else "package"), [_RUNS] * len(_LEVELS)))
    cpus = [machine.cpu for machine in machines]
    installed = [[level_of(cpu.features)] if cpu.arch == "x86_64" and cpu.features else [] for cpu in cpus]
    columns = [Column(level, _machines_with(level, installed), note) for level, note in _LEVELS.items()]
    used = {_RUNS}.union(*(row.cells for row in rows))
    key = [cell for cell in (_RUNS, _PARTLY, _CRASHES, _NOT_ANALYSED) if cell in used]
    names = [package.name.partition(" ")[0] for package in merged]
    return CoverageTable("CPU coverage", "Level", columns, rows, key, baseline_only=names)
