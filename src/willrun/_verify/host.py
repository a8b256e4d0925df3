"""Where real imports run, and which findings they can therefore test."""

from dataclasses import dataclass, replace

from willrun._machine.cpu.probe import probe_cpu
from willrun._model.causes import Part
from willrun._model.findings import Finding
from willrun._model.machine import Cpu
from willrun._model.options import Options


@dataclass(frozen=True, kw_only=True)
class VerificationHost:
    """The machine on which the imports run, beside the one that was asked about."""

    where: str
    """As a sentence says it: "here", "under qemu as Westmere"."""
    unreal: Part = Part.NONE
    """The parts of the machine that were only named."""

    def shows(self, finding: Finding) -> bool:
        """Whether every part of the machine that a finding depends on is really there."""
        return not finding.cause.depends_on & self.unreal


def emulated_cpu(cpu: Cpu) -> Cpu | None:
    """The CPU to emulate; None if it is this one, or nothing is known of it."""
    here = probe_cpu()
    same = cpu.arch in (None, here.arch) and cpu.features in (None, here.features)
    return None if same else replace(cpu, arch=cpu.arch or here.arch)


def verification_host(options: Options, named: Cpu, emulated: Cpu | None) -> VerificationHost:
    """This host, as a stand-in for the machine that the options name."""
    unreal = Part.NONE
    if named.features is None and options.machine:
        unreal |= Part.CPU
    if any(flag is not None for flag in (options.machine, options.root, options.os)):
        unreal |= Part.LIBC | Part.LIBRARIES
    if options.glibc is not None:
        unreal |= Part.LIBC
    if options.machine or options.root or options.gpu or options.driver or options.cuda or emulated:
        unreal |= Part.GPU
    where = f"under qemu as {emulated.name or emulated.generation or 'that CPU'}" if emulated else "here"
    return VerificationHost(where=where, unreal=unreal)
