"""`willrun needs`."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._binary.cpu import cpu_needs
from willrun._binary.demangle import demangle
from willrun._binary.gpu import gpu_needs
from willrun._engine.machines import resolve_machine
from willrun._engine.opening import Progress
from willrun._engine.options import Options
from willrun._engine.session import Session, open_sessions
from willrun._loader.platform import is_system_path
from willrun._model.errors import UnreadableError
from willrun._model.findings import Skipped
from willrun._model.needs import BinaryNeeds, Needs
from willrun._model.usage import Place


def needs(specs: Sequence[str], options: Options, progress: Progress = lambda _: None) -> Needs:
    binaries: list[BinaryNeeds] = []
    skipped: list[Skipped] = []
    with open_sessions(specs, options, resolve_machine(options, gpus=False), progress) as sessions:
        for session in sessions:
            target = session.target
            if not (target.packages or target.loose or options.imports):
                session.skip(Place(target.label, target.label), "it has no packages and no binaries", blocking=True)
            for place in _files(session, options.imports):
                progress(place.name)
                try:
                    binaries.append(_describe(session, place))
                except UnreadableError as error:
                    session.skip(place, error.reason, blocking=True)
            skipped += session.skipped.values()
    return Needs(binaries=tuple(binaries), skipped=tuple(skipped))


def _files(session: Session, imports: Sequence[str]) -> list[Place]:
    if imports:
        from willrun._engine.survey import Surveyor

        survey = Surveyor(session).run(imports)
        places = [use.file for use in (*survey.uses.values(), *survey.faults.values()) if use.module]
        return [place for place in dict.fromkeys(places) if place.package or not is_system_path(place.path)]
    target, tree = session.target, session.tree
    paths = [*target.loose, *(path for package in target.packages for path in session.records.native_files(package))]
    # A library and the links to it are listed once.
    real = {tree.resolve(path): path for path in sorted(paths, key=lambda path: tree.resolve(path) == path)}
    return [session.place(path) for path in sorted(real.values())]


def _describe(session: Session, place: Place) -> BinaryNeeds:
    file = session.store.get(place.path)
    cpu = file.fact(cpu_needs)
    if cpu is not None:
        cpu = replace(
            cpu, requires=tuple(replace(n, function=n.function and demangle(n.function)) for n in cpu.requires)
        )
    return BinaryNeeds(
        file=place.name,
        package=place.package.name if place.package else None,
        version=place.package.version if place.package else None,
        header=file.header,
        linkage=file.linkage,
        cpu=cpu,
        gpu=gpu_needs(file.image, everywhere=True),
    )
