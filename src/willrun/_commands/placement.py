"""Works out how a scheduler can keep a job off the machines where it is not known to run."""

from collections.abc import Collection, Mapping, Sequence

from willrun._model.findings import Report
from willrun._model.fleet import Fleet, Node, Placement


def placement(fleet: Fleet, reports: Mapping[Node, Report]) -> Placement | None:
    """The nodes to keep to, or None when all machines are fine or none is."""
    good = [node for node, report in reports.items() if report.verdict == "runs"]
    bad = [node for node, report in reports.items() if report.verdict != "runs"]
    if not good or not bad or fleet.scheduler is None:
        return None
    if fleet.scheduler == "slurm":
        return Placement("slurm", tuple(node.name for node in bad))
    lacking = {feature for node in bad for finding in reports[node].findings for feature in finding.subjects.features}
    return _affinity(good, bad, lacking)


def _affinity(good: Sequence[Node], bad: Sequence[Node], lacking: Collection[str]) -> Placement:
    """By hardware labels where they tell the nodes apart, since that also holds for nodes that are added later."""
    kinds = [dict(labels) for labels in {node.labels for node in good}]
    allowed = {key: {kind[key] for kind in kinds} for key in kinds[0] if all(key in kind for kind in kinds)}
    left = {labels: dict(labels) for labels in {node.labels for node in bad}}
    required = []

    def excluded(key: str) -> list[tuple[tuple[str, str], ...]]:
        return [labels for labels, kind in left.items() if kind.get(key) not in allowed[key]]

    def relevance(key: str) -> int:
        """A feature that is lacking counts most, then the GPU and its driver, and other features not at all."""
        if "cpuid." not in key:
            return 1
        return 2 if key.rpartition(".")[2].lower() in lacking else 0

    while usable := [key for key in sorted(allowed) if relevance(key) and excluded(key)]:
        key = max(usable, key=lambda key: (relevance(key), len(excluded(key)), "product" in key))
        required.append((key, tuple(sorted(allowed[key]))))
        for labels in excluded(key):
            del left[labels]
    names = tuple(node.hostname or node.name for node in bad if node.labels in left)
    return Placement("kubernetes", names, tuple(required))
