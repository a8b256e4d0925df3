"""`needs` and `machine` as text."""

from collections import Counter
from collections.abc import Iterable, Sequence

from willrun._knowledge.cpus.names import feature_label, level_of
from willrun._knowledge.cuda.ranges import cards, driver_cuda, machine_range
from willrun._model.findings import Report
from willrun._model.gpu import GpuNeeds
from willrun._model.machine import Machine
from willrun._model.needs import BinaryNeeds, Needs
from willrun._model.versions import dotted, numbers
from willrun._report.findings import write_findings, write_skipped
from willrun._report.minimum import write_minimums
from willrun._report.page import Page
from willrun._rules.gpu.wording import capability_text
from willrun._rules.wording import counted

_LABEL = 15
_FILES_LISTED = 4
"""A package with more native files is summed up, unless `--verbose` is given."""


def _row(page: Page, label: str, text: str) -> None:
    if text:
        page.paragraph(text, "  ", marker=label.ljust(_LABEL))


def _features(names: Iterable[str], arch: str | None) -> str:
    return ", ".join(feature_label(name, arch) for name in dict.fromkeys(names))


def write_needs(page: Page, needs: Needs, *, verbose: bool) -> None:
    """What each package, or each of its files, asks of a machine."""
    write_minimums(page, needs)
    packages: dict[tuple[str | None, str | None], list[BinaryNeeds]] = {}
    for binary in needs.binaries:
        packages.setdefault((binary.package, binary.version), []).append(binary)
    for (package, version), binaries in packages.items():
        name = f"{package} {version or ''}".strip()
        if package is None or verbose or len(binaries) <= _FILES_LISTED:
            for binary in binaries:
                _write_group(page, f"{binary.file} ({name})" if package else binary.file, [binary])
        else:
            _write_group(page, f"{name}: {counted(len(binaries), 'native file')}", binaries)
    if not needs.binaries and not needs.skipped:
        page.gap()
        page.paragraph("There is no native code, so it needs nothing of the machine.")
    write_skipped(page, "Not read:", needs.skipped, verbose=verbose)


def _write_group(page: Page, title: str, binaries: Sequence[BinaryNeeds]) -> None:
    page.gap()
    page.paragraph(title, style="bold")
    _row(page, "Built for", ", ".join(sorted({f"{b.header.os} {arch}" for b in binaries for arch in b.header.archs})))
    analysed = [binary.cpu for binary in binaries if binary.cpu is not None]
    required = [need.feature for cpu in analysed for need in cpu.requires]
    arch = next((arch for binary in binaries for arch in binary.header.archs), None)
    _row(page, "CPU requires", _features(required, arch) or ("only the baseline" if analysed else "not analysed"))
    _row(page, "CPU may use", _features((n for cpu in analysed for n in cpu.optional if n not in required), arch))
    _write_gpu_needs(page, [binary.gpu for binary in binaries])
    own = {name for b in binaries for name in (b.linkage.soname, b.file.rpartition("/")[2])}
    _row(page, "Libraries", ", ".join(sorted({name for b in binaries for name in b.linkage.needed} - own)))
    versions = [name for b in binaries for _, names in b.linkage.version_needs for name in names]
    families = (
        sorted((v for v in versions if v.startswith(p)), key=numbers) for p in ("GLIBC_2", "GLIBCXX_3", "CXXABI_1")
    )
    _row(page, "At least", ", ".join(family[-1] for family in families if family))


def _write_gpu_needs(page: Page, needs: Sequence[GpuNeeds]) -> None:
    # A link stub runs nothing, so its target is no GPU that the file supports.
    targets = sorted({target for gpu in needs for group in gpu.groups if not group.stub for target in group.targets})
    _row(page, "CUDA code", ", ".join(str(target) for target in targets if target.kind == "sass"))
    _row(page, "CUDA PTX", ", ".join(str(target) for target in targets if target.kind == "ptx"))
    runtimes = {
        f"{gpu.runtime or 'version not known'}{' (static)' if gpu.static_runtime else ''}"
        for gpu in needs
        if gpu.runtime or gpu.static_runtime
    }
    _row(page, "CUDA runtime", ", ".join(sorted(runtimes, key=lambda text: (numbers(text), text))))
    _row(page, "ROCm code", ", ".join(dict.fromkeys(target for gpu in needs for target in gpu.gfx)))
    _row(page, "HIP runtime", ", ".join(sorted({gpu.rocm for gpu in needs if gpu.rocm}, key=numbers)))


def write_machine(page: Page, report: Report, *, verbose: bool) -> None:
    """What a machine has, and any conflict within it."""
    cpu, system = report.machine.cpu, report.machine.system
    page.paragraph(report.machine.name or "Machine", style="bold")
    level = level_of(cpu.features) if cpu.arch == "x86_64" and cpu.features is not None else cpu.arch
    traits = ", ".join(dict.fromkeys(filter(None, (cpu.generation if cpu.generation != cpu.name else None, level))))
    _row(page, "CPU", (cpu.name or "not known") + (f" ({traits})" if traits else ""))
    _row(page, "Features", "not known" if cpu.features is None else _features(sorted(cpu.features), cpu.arch))
    _row(page, "Virtual", f"under {cpu.hypervisor}" if cpu.hypervisor else "")
    _row(page, "Build with", f"-march={cpu.march}" if cpu.march else "")
    _row(page, "System", " ".join(filter(None, (system.os, system.distribution, system.version))) or "not known")
    _row(page, "C library", " ".join(filter(None, (system.libc, system.libc_version))))
    if system.libraries is not None:
        versions = [name for name in dict(system.libraries).get("libstdc++.so.6", ()) if name.startswith("GLIBCXX_3")]
        newest = f", with libstdc++ up to {max(versions, key=numbers)}" if versions else ""
        _row(page, "Libraries", f"{len(system.libraries):,} names{newest}")
    elif system.runtime_libraries:
        newest = "".join(v for _, names in system.runtime_libraries for v in names if v.startswith("GLIBCXX_"))
        _row(
            page, "Libraries", "only those of a minimal installation" + (newest and f", with libstdc++ up to {newest}")
        )
    if cpu.arch == "aarch64" and report.machine.page_size:
        _row(page, "Page size", f"{report.machine.page_size // 1024} KB")
    _write_gpus(page, report.machine)
    for remark in report.remarks:
        page.paragraph(remark)
    write_findings(page, report.findings, verbose=verbose)
    write_skipped(page, "Could not tell:", report.skipped, verbose=verbose)


def _write_gpus(page: Page, machine: Machine) -> None:
    if not machine.gpus:
        _row(page, "GPU", "not known" if machine.gpus is None else "none")
    for gpu, count in Counter(machine.gpus or ()).items():
        unlisted = "XPU" if gpu.vendor == "intel" else "newer than the tables"
        kind = capability_text(gpu.capabilities) if gpu.capabilities else gpu.gfx or unlisted
        name = f"{count} x " * (count > 1) + (gpu.name or gpu.vendor.upper())
        _row(page, "GPU", f"{name} ({kind}){'' if gpu.visible else ', hidden'}")
    driver, suits = machine.driver, machine_range(machine)
    if driver is not None and (driver.state != "absent" or cards(machine)):
        has = driver_cuda(driver)
        state = "" if driver.state == "working" else driver.state.replace("-", " ")
        version = driver.version or driver.kernel_version or ("" if state else "working, version not known")
        _row(page, "Driver", ", ".join(filter(None, (version, f"for CUDA up to {dotted(has)}" if has else "", state))))
    # Jetson boards and cards past the tables have no known range, which is not to say that anything will do.
    ranges = {"drivers": suits.drivers(), "CUDA": suits.toolkits()}
    takes = [f"{what}: {span or 'none suits all of these GPUs'}" for what, span in ranges.items() if span != "any"]
    _row(page, "GPU needs", "; ".join(takes))
    for toolkit in machine.toolkits or ():
        _row(page, "CUDA toolkit", toolkit.version + (f" in {toolkit.path}" if toolkit.path else ""))
    _row(page, "Host compiler", f"GCC {machine.gcc}" if machine.gcc and machine.toolkits else "")
