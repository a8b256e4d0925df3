"""What is said about a container image as a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from willrun._model.findings import Finding, Fix
from willrun._model.machine import Machine, runs_on
from willrun._remedy.commands import command
from willrun._remedy.dockerfile import for_dockerfile
from willrun._target.base import Target

_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64", "x86": "386", "loongarch64": "loong64"}


def foreign_image(label: str, built_for: str, cpu: str) -> Finding:
    has, wanted = (f"linux/{_PLATFORMS.get(arch, arch)}" for arch in (built_for, cpu))
    return Finding(
        cause="cpu-arch-mismatch",
        severity="error",
        confidence="certain",
        summary=f"{label} will not start: it is built for {has}, and this machine is {wanted}.",
        file=label,
        evidence=(
            f"The image is for {built_for} processors, and this one is {cpu}.",
            'You would see "exec format error", unless the engine emulates that processor.',
        ),
        fixes=(
            Fix(
                summary=f"Build or pull the image for {wanted}.",
                command=command("docker", "build", "--platform", wanted, "."),
            ),
        ),
    )


def in_image(finding: Finding, variables: Mapping[str, str], label: str | None) -> Finding:
    """A finding with its fixes as Dockerfile lines. `label` tells it from those of other images."""
    return replace(
        finding,
        evidence=(*finding.evidence, f"This is in the image {label}.") if label else finding.evidence,
        fixes=tuple(for_dockerfile(fix, variables) for fix in finding.fixes),
    )


def other_processor(target: Target, machine: Machine) -> Finding | None:
    """Nothing in such an image starts, so its files are not judged one by one."""
    built_for, cpu = target.arch, machine.cpu.arch
    return foreign_image(target.label, built_for, cpu) if built_for and cpu and not runs_on(built_for, cpu) else None


def worded_for(target: Target, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    if not target.built_from_dockerfile:
        return tuple(findings)
    label = target.label if target.one_of_several else None
    return tuple(in_image(finding, target.imports.variables, label) for finding in findings)
