"""A report on many machines as text."""

from collections import Counter
from dataclasses import replace

from willrun._model.findings import Report
from willrun._model.fleet import Fleet
from willrun._remedy.scheduling import host_list
from willrun._report.findings import write_findings, write_skipped
from willrun._report.matrix import VERDICTS, hardware, matrix
from willrun._report.page import Page
from willrun._rules.wording import counted, listing, shortened

_MOST_COLUMNS = 4


def headline(report: Report) -> str:
    counts: Counter[str] = Counter()
    for group in report.groups:
        counts[group.report.verdict] += len(group.names)
    rest = [f"fails on {counts['fails']:,}"] * bool(counts["fails"])
    rest += [f"could not tell for {counts['unknown']:,}"] * bool(counts["unknown"])
    return "; ".join([f"It runs on {counts['runs']:,} of {counted(counts.total(), 'machine')}", *rest]) + "."


def write_fleet(page: Page, report: Report, *, verbose: bool) -> None:
    page.paragraph(headline(report), style={"runs": "good", "fails": "error", "unknown": "warning"}[report.verdict])
    page.gap()
    columns, rows = matrix(report)
    shown = len(columns) if verbose else _MOST_COLUMNS
    table = [["Machines", "Hardware", "Verdict", *columns[:shown]]]
    for row in rows:
        cells = ["ok" if f is None else f.cause if f.severity == "error" else f"({f.cause})" for f in row.cells[:shown]]
        unknown = row.group.report.verdict == "unknown"
        names = listing(row.group.names, most=len(row.group.names)) if verbose else shortened(row.names, 40)
        table.append(
            [
                names,
                shortened(row.hardware, 48),
                VERDICTS[row.group.report.verdict],
                *("?" if unknown and c == "ok" else c for c in cells),
            ]
        )
    page.table(table)
    # A package fails in the same way on many kinds of machine. The table has the rest.
    examples = {(finding.package, finding.cause): finding for finding in reversed(report.findings)}
    findings = [f for f in report.findings if verbose or examples[f.package, f.cause] is f]
    hidden = write_findings(page, findings, verbose=verbose)
    unsure = [
        replace(item, file=f"{row.names}: {item.file}")
        for row in rows
        for item in row.group.report.skipped
        if item.blocking and row.group.report.verdict == "unknown"
    ]
    if unsure:
        page.gap()
        page.paragraph("Could not tell:")
        write_skipped(page, unsure, verbose=verbose)
    page.gap()
    for remark in report.remarks:
        page.paragraph(remark)
    if left_out := listing(
        filter(None, [hidden, counted(len(columns) - shown, "column") + " hidden" if len(columns) > shown else ""])
    ):
        page.paragraph(f"{left_out}: --verbose shows everything.", style="dim")
    if report.placement:
        page.gap()
        where = "sbatch or srun" if report.placement.startswith("--") else "the pod's spec"
        page.paragraph(f"To use only the machines where it runs, add this to {where}:")
        for line in report.placement.splitlines():
            page.command(line)


def write_nodes(page: Page, fleet: Fleet, *, verbose: bool) -> None:
    kinds: dict[str, list[str]] = {}
    for node in fleet.nodes:
        kinds.setdefault(hardware(node.machine) if node.machine else f"could not tell: {node.problem}", []).append(
            node.name
        )
    for kind, names in kinds.items():
        page.paragraph(f"{host_list(names)}: {kind}")
    page.gap()
    page.paragraph("Save these with --json --output FILE, and give that file to `willrun check --machine`.")
