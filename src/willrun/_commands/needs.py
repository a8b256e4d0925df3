"""`willrun needs`."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._analysis.analysis import Analysis, open_analyses
from willrun._binary.cpu import cpu_needs
from willrun._binary.demangle import demangle
from willrun._binary.gpu import gpu_needs
from willrun._loader.platform import is_system_path
from willrun._machine.resolve import resolve_machine
from willrun._model.errors import UnreadableError
from willrun._model.findings import Skipped
from willrun._model.needs import BinaryNeeds, Needs
from willrun._model.options import Options
from willrun._model.usage import FileRef
from willrun._target.opening import Progress


def needs(specs: Sequence[str], options: Options, progress: Progress = lambda _: None) -> Needs:
    """List what each binary of the targets needs, without judging it against a machine."""
    binaries: list[BinaryNeeds] = []
    skipped: list[Skipped] = []
    with open_analyses(specs, options, resolve_machine(options, gpus=False), progress) as analyses:
        for analysis in analyses:
            target = analysis.target
            if not (target.packages or target.loose or options.imports):
                analysis.skip(FileRef(target.label, target.label), "it has no packages and no binaries", blocking=True)
            for ref in _files(analysis, target.imports_to_judge(options.imports)):
                progress(ref.name)
                try:
                    binaries.append(_describe(analysis, ref))
                except UnreadableError as error:
                    analysis.skip(ref, error.reason, blocking=True)
            skipped += analysis.skipped.values()
    return Needs(binaries=tuple(binaries), skipped=tuple(skipped))


def _files(analysis: Analysis, imports: Sequence[str]) -> list[FileRef]:
    if imports:
        from willrun._analysis.survey import Surveyor

        survey = Surveyor(analysis).run(imports)
        refs = [use.file for use in (*survey.uses.values(), *survey.faults.values()) if use.module]
        return [ref for ref in dict.fromkeys(refs) if ref.package or not is_system_path(ref.path)]
    target, tree = analysis.target, analysis.tree
    paths = [*target.loose, *(path for package in target.packages for path in analysis.records.native_files(package))]
    # A library and the links to it are listed once.
    real = {tree.resolve(path): path for path in sorted(paths, key=lambda path: tree.resolve(path) == path)}
    return [analysis.ref(path) for path in sorted(real.values())]


def _describe(analysis: Analysis, ref: FileRef) -> BinaryNeeds:
    file = analysis.store.get(ref.path)
    cpu = file.fact(cpu_needs)
    if cpu is not None:
        requires = tuple(replace(need, function=need.function and demangle(need.function)) for need in cpu.requires)
        cpu = replace(cpu, requires=requires)
    return BinaryNeeds(
        file=ref.name,
        package=ref.package.name if ref.package else None,
        version=ref.package.version if ref.package else None,
        header=file.header,
        linkage=file.linkage,
        cpu=cpu,
        gpu=gpu_needs(file.image, everywhere=True),
    )
