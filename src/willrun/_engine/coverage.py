"""Gathers which CPUs and GPUs each package is built for."""

from willrun._engine.cpu import applies
from willrun._engine.gpu_builds import gpu_builds
from willrun._engine.session import Session
from willrun._engine.survey import Survey
from willrun._model.coverage import Coverage, united
from willrun._model.loads import Reach
from willrun._model.usage import Use


def gather_coverage(session: Session, survey: Survey) -> tuple[Coverage, ...]:
    parts = []
    for use in (*survey.uses.values(), *survey.faults.values()):
        if (name := _name(session, use)) and (file := session.store.find(use.file.path)):
            at_import = use.reach <= Reach.GUARDED
            found = session.cpu_needs(use.file, blocking=False)
            needs = found.requires if found and use.reach is not Reach.UNUSED else ()
            features = frozenset(need.feature for need in needs if applies(session, survey, use, need))
            parts.append(
                Coverage(
                    name=name,
                    arch=next(iter(file.header.archs), None),
                    requires=features if at_import else frozenset(),
                    later=frozenset() if at_import else features,
                    analysed=found is not None or not at_import,
                )
            )
    for build in gpu_builds(session, survey, thorough=True):
        if build.severity == "error" and (name := _name(session, build.use)):
            arch = next(iter(session.store.get(build.use.file.path).header.archs), None)
            parts.append(Coverage(name=name, arch=arch, targets=build.targets, runtime=build.runtime, gfx=build.gfx))
    return united(parts)


def _name(session: Session, use: Use) -> str | None:
    if use.package:
        return use.package.label
    return use.root.name if use.root.path in session.target.loose else None
