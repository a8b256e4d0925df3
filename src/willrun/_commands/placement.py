"""What to paste so that a scheduler keeps a job off the machines where it is not known to run."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import groupby

from willrun._knowledge.cpus.names import feature_label
from willrun._model.findings import Report
from willrun._model.fleet import Fleet, Node

_SPELLED_OUT = 24
_EXCLUDE = "--exclude="


def placement(fleet: Fleet, reports: Mapping[Node, Report]) -> str | None:
    """None when all machines are fine, or none is."""
    good = [node for node, report in reports.items() if report.verdict == "runs"]
    bad = [node for node, report in reports.items() if report.verdict != "runs"]
    if not good or not bad or fleet.scheduler is None:
        return None
    if fleet.scheduler == "slurm":
        return _EXCLUDE + shlex.quote(host_list([node.name for node in bad]))
    told = " ".join(dict.fromkeys(finding.summary for node in bad for finding in reports[node].findings))
    return _affinity(good, bad, told)


def placement_advice(text: str) -> str:
    """The sentence that introduces what `placement` gave."""
    where = "sbatch or srun" if text.startswith(_EXCLUDE) else "the pod's spec"
    return f"To use only the machines where it runs, add this to {where}:"


def host_list(names: Sequence[str]) -> str:
    """Slurm's ranges, `gpu[01-16,20]`, once there are too many names to read."""
    if len(names) <= _SPELLED_OUT:
        return ",".join(names)
    families: dict[tuple[str, int], set[int]] = {}
    others = []
    for name in names:
        if parts := re.fullmatch(r"(.*?)([0-9]{1,9})", name):
            families.setdefault((parts[1], len(parts[2])), set()).add(int(parts[2]))
        else:
            others.append(name)
    for (stem, width), numbers in sorted(families.items()):
        runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
        spans = ["-".join(f"{n:0{width}}" for n in dict.fromkeys((run[0], run[-1]))) for run in runs]
        others.append(f"{stem}[{','.join(spans)}]" if len(numbers) > 1 else stem + spans[0])
    return ",".join(others)


def _affinity(good: Sequence[Node], bad: Sequence[Node], told: str) -> str:
    """By hardware labels where they tell the nodes apart, since that also holds for nodes that are added later."""
    kinds = [dict(labels) for labels in {node.labels for node in good}]
    allowed = {key: {kind[key] for kind in kinds} for key in kinds[0] if all(key in kind for kind in kinds)}
    left = {labels: dict(labels) for labels in {node.labels for node in bad}}
    terms: list[tuple[str, str, list[str]]] = []

    def excluded(key: str) -> list[tuple[tuple[str, str], ...]]:
        return [labels for labels, kind in left.items() if kind.get(key) not in allowed[key]]

    def relevance(key: str) -> int:
        """The very feature that is missed, then the GPU and its driver, and last whatever happens to go with them."""
        if "cpuid." not in key:
            return 1
        return 2 * bool(re.search(rf"\b{re.escape(feature_label(key.rpartition('.')[2].lower()))}\b(?!-)", told))

    while usable := [key for key in sorted(allowed) if relevance(key) and excluded(key)]:
        key = max(usable, key=lambda key: (relevance(key), len(excluded(key)), "product" in key))
        terms.append((key, "In", sorted(allowed[key])))
        for labels in excluded(key):
            del left[labels]
    if names := [node.hostname or node.name for node in bad if node.labels in left]:
        terms.append(("kubernetes.io/hostname", "NotIn", names))
    lines = [
        "affinity:",
        "  nodeAffinity:",
        "    requiredDuringSchedulingIgnoredDuringExecution:",
        "      nodeSelectorTerms:",
        "        - matchExpressions:",
    ]
    for key, operator, values in terms:
        lines.append(f"            - {{key: {json.dumps(key)}, operator: {operator}, values: {json.dumps(values)}}}")
    return "\n".join(lines)
