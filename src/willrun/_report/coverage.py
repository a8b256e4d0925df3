"""Pictures of the CPUs and GPUs that each package serves. They are tables, so that they read without colour too."""

from collections.abc import Sequence
from html import escape
from itertools import groupby

from willrun._knowledge.cpus.names import feature_label, level_of, lookup_cpu
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.gpus.compatibility import fit, gfx_runs
from willrun._knowledge.gpus.limits import known_limits, limits
from willrun._model.coverage import Coverage
from willrun._model.gpu import Capability
from willrun._model.machine import Machine
from willrun._model.versions import dotted
from willrun._report.page import printable
from willrun._rules.wording import counted, listing

Named = Sequence[tuple[str, Machine]]
"""Machines, each with the markup that stands for it."""

_LEVELS = {"x86-64": "SSE2", "x86-64-v2": "SSE4.2", "x86-64-v3": "AVX2", "x86-64-v4": "AVX-512"}
_OLDEST_SHOWN = (5, 0)
_MAX_PLAIN_ROWS = 6
_GPU_CELLS = {"sass": ("good", "●", "machine code"), "ptx": ("part", "◐", "PTX only"), None: ("none", "○", "no code")}
_RUNS, _PARTLY = ("good", "●", "runs"), ("part", "◐", "imports, but a file that it may load later crashes")
_CRASHES, _UNREAD = ("none", "○", "crashes"), ("", "?", "not analysed")
Cell = tuple[str, str, str]


def text(value: str) -> str:
    return escape(printable(value))


def _cell(cell: Cell) -> str:
    return f'<td class="cell {cell[0]}" title="{cell[2]}">{cell[1]}</td>'


def _picture(title: str, head: str, rows: Sequence[str], marks: Sequence[Sequence[str]], key: Sequence[Cell]) -> str:
    marked = "".join(f"<td>{' '.join(dict.fromkeys(mark))}</td>" for mark in marks)
    foot = f'<tfoot><tr><th scope="row">Machines</th>{marked}</tr></tfoot>' if any(marks) else ""
    legend = "".join(f'<span><span class="cell {kind}">{sign}</span> {meaning}</span>' for kind, sign, meaning in key)
    return (
        f'<h2>{title}</h2><div class="wide"><table class="picture"><thead>{head}</thead>'
        f'<tbody>{"".join(rows)}</tbody>{foot}</table></div><p class="key">{legend}</p>'
    )


def _row(name: str, cells: Sequence[Cell], note: str = "") -> str:
    return f'<tr><th scope="row">{text(name)}<small>{text(note)}</small></th>{"".join(map(_cell, cells))}</tr>'


def pictures(coverage: Sequence[Coverage], machines: Named) -> str:
    ordered = sorted(coverage, key=lambda package: package.name.lower())
    return (
        _cuda([package for package in ordered if package.targets], machines)
        + _rocm([package for package in ordered if package.gfx], machines)
        + _x86([package for package in ordered if package.arch == "x86_64"], machines)
        + _other_cpus([package for package in ordered if package.arch != "x86_64"])
    )


def _generation(capability: Capability) -> str:
    known = limits(capability)
    return known.generation if known else "Newer"


def _cuda(packages: Sequence[Coverage], machines: Named) -> str:
    if not packages:
        return ""
    had = [(mark, each) for mark, machine in machines for gpu in cards(machine) for each in gpu.capabilities]
    columns = sorted(
        {each for each, known in known_limits().items() if each >= _OLDEST_SHOWN and not known.tegra}
        | {target.capability for package in packages for target in package.targets}
        | {each for _, each in had}
    )
    spans = "".join(f'<th colspan="{len(list(run))}">{name}</th>' for name, run in groupby(columns, _generation))
    numbers = "".join(f'<th scope="col">{dotted(each)}</th>' for each in columns)
    rows = [
        _row(
            package.name,
            [_GPU_CELLS[fit(package.targets, each, package.runtime)] for each in columns],
            f"CUDA {dotted(package.runtime)}" if package.runtime else "",
        )
        for package in packages
    ]
    head = f'<tr class="eras"><td></td>{spans}</tr><tr><th>Compute capability</th>{numbers}</tr>'
    marks = [[mark for mark, each in had if each == column] for column in columns]
    return _picture("NVIDIA GPU coverage", head, rows, marks, list(_GPU_CELLS.values()))


def _rocm(packages: Sequence[Coverage], machines: Named) -> str:
    if not packages:
        return ""
    had = [(mark, gpu.gfx) for mark, machine in machines for gpu in cards(machine, "amd") if gpu.gfx]
    names = {name.partition(":")[0] for package in packages for name in package.gfx} | {name for _, name in had}
    columns = sorted(names, key=lambda name: (len(name.partition(":")[0]), name))
    yes, no = _GPU_CELLS["sass"], _GPU_CELLS[None]
    rows = [
        _row(package.name, [yes if any(gfx_runs(built, each) for built in package.gfx) else no for each in columns])
        for package in packages
    ]
    head = "<tr><th>Target</th>" + "".join(f'<th scope="col">{text(each)}</th>' for each in columns) + "</tr>"
    marks = [[mark for mark, each in had if each == column] for column in columns]
    return _picture("AMD GPU coverage", head, rows, marks, [yes, no])


def _needs(package: Coverage) -> str:
    features = sorted(package.requires) or sorted(package.later)
    names = listing((feature_label(feature, package.arch) for feature in features), most=5)
    return names and f"{'needs' if package.requires else 'a part needs'} {names}"


def _on_level(package: Coverage, level: str) -> Cell:
    features = lookup_cpu(level).features or frozenset()
    if not package.requires <= features:
        return _CRASHES
    return _UNREAD if not package.analysed else _RUNS if package.later <= features else _PARTLY


def _x86(packages: Sequence[Coverage], machines: Named) -> str:
    if not packages:
        return ""
    plain = [package for package in packages if package.analysed and not (package.requires or package.later)]
    folded = plain if len(plain) > _MAX_PLAIN_ROWS else []
    cells = {package: [_on_level(package, level) for level in _LEVELS] for package in packages if package not in folded}
    rows = [_row(package.name, own, _needs(package)) for package, own in cells.items()]
    names = ", ".join(package.name.partition(" ")[0] for package in folded)
    if folded:
        rows.append(_row(counted(len(folded), "other package" if rows else "package"), [_RUNS] * len(_LEVELS)))
    head = "".join(f'<th scope="col">{level}<small>{mark}</small></th>' for level, mark in _LEVELS.items())
    had = [(mark, level_of(m.cpu.features)) for mark, m in machines if m.cpu.arch == "x86_64" and m.cpu.features]
    marks = [[mark for mark, each in had if each == level] for level in _LEVELS]
    shown = {_RUNS}.union(*cells.values())
    key = [cell for cell in (_RUNS, _PARTLY, _CRASHES, _UNREAD) if cell in shown]
    rest = names and f"<p><small>These need only the baseline: {text(names)}.</small></p>"
    return _picture("CPU coverage", f"<tr><th>Level</th>{head}</tr>", rows, marks, key) + rest


def _other_cpus(packages: Sequence[Coverage]) -> str:
    """Other architectures have no ladder of levels to draw."""
    items = "".join(
        f"<li>{text(package.name)} ({text(package.arch or 'architecture not known')}): "
        f"{text(_needs(package)) or ('needs only the baseline' if package.analysed else 'not analysed')}</li>"
        for package in packages
    )
    return items and f"<h2>CPU needs beyond x86-64</h2><ul>{items}</ul>"
