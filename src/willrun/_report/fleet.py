"""A report on many machines as text."""

from collections import Counter
from dataclasses import replace

from willrun._model import causes
from willrun._model.findings import Finding, Report
from willrun._model.fleet import Fleet
from willrun._report.findings import grouped_by_reason, write_findings, write_skipped
from willrun._report.matrix import VERDICTS, hardware, matrix
from willrun._report.page import Page
from willrun._report.placement import host_list, placement_advice, placement_text
from willrun._rules.wording import counted, listing, shortened

_MAX_COLUMNS = 4


def headline(report: Report) -> str:
    """One sentence that counts the machines by verdict."""
    counts: Counter[str] = Counter()
    for group in report.groups:
        counts[group.report.verdict] += len(group.names)
    phrases = {"fails": "fails on", "unknown": "could not tell for"}
    rest = [f"{phrase} {counts[verdict]:,}" for verdict, phrase in phrases.items() if counts[verdict]]
    running = (group for group in report.groups if group.report.verdict == "runs")
    if idle := sum(len(group.names) for group in running if group.report.gpu_warnings):
        rest.insert(0, f"leaves a GPU unused on {idle:,} of those")
    return "; ".join([f"It runs on {counts['runs']:,} of {counted(counts.total(), 'machine')}", *rest]) + "."


def write_fleet(page: Page, report: Report, *, verbose: bool) -> None:
    """A table of machines by packages, an example of each finding, and the scheduler's setting."""
    page.paragraph(headline(report), style={"runs": "good", "fails": "error", "unknown": "warning"}[report.verdict])
    page.gap()
    columns, rows = matrix(report)
    shown = len(columns) if verbose else _MAX_COLUMNS
    table = [["Machines", "Hardware", "Verdict", *columns[:shown]]]
    for row in rows:
        names = listing(row.group.names, limit=len(row.group.names)) if verbose else shortened(row.names, 40)
        cells = [_cell(finding) if finding else row.no_finding for finding in row.cells[:shown]]
        table.append([names, shortened(row.hardware, 48), VERDICTS[row.group.report.verdict], *cells])
    page.table(table)
    hidden = write_findings(page, report.findings if verbose else _examples(report), verbose=verbose)
    unsure = []
    for row in (row for row in rows if row.group.report.verdict == "unknown"):
        items = [item for item in row.group.report.skipped if item.blocking]
        for item in items if verbose else grouped_by_reason(items):
            unsure.append(replace(item, file=f"{row.names}: {item.file}"))
    write_skipped(page, "Could not tell:", unsure, verbose=verbose)
    page.gap()
    for remark in report.remarks:
        page.paragraph(remark)
    hidden_columns = counted(len(columns) - shown, "column") + " hidden" if len(columns) > shown else ""
    if left_out := listing(filter(None, [hidden, hidden_columns])):
        page.paragraph(f"{left_out}: --verbose shows everything.", style="dim")
    if report.placement:
        page.gap()
        page.paragraph(placement_advice(report.placement))
        for line in placement_text(report.placement).splitlines():
            page.command(line)


def _examples(report: Report) -> list[Finding]:
    """One finding for each package and cause. A wrong processor and a wrong system share a cause, and each get one."""
    machines = {finding: group.report.machine for group in report.groups for finding in group.report.findings}
    examples: dict[object, Finding] = {}
    for finding in report.findings:
        machine = machines.get(finding) if finding.cause == causes.CPU_ARCH_MISMATCH else None
        platform = (machine.system.os, machine.cpu.arch) if machine else None
        examples.setdefault((finding.package, finding.cause, platform), finding)
    return list(examples.values())


def _cell(finding: Finding) -> str:
    return finding.cause.id if finding.severity == "error" else f"({finding.cause})"


def write_nodes(page: Page, fleet: Fleet, *, verbose: bool) -> None:
    """The nodes of a cluster, with a line for each kind of hardware."""
    kinds: dict[str, list[str]] = {}
    for node in fleet.nodes:
        kind = hardware(node.machine) if node.machine else f"could not tell: {node.problem}"
        kinds.setdefault(kind, []).append(node.name)
    for kind, names in kinds.items():
        page.paragraph(f"{host_list(names)}: {kind}")
    page.gap()
    page.paragraph("Save these with --json --output FILE, and give that file to `willrun check --machine`.")
