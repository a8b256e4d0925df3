"""Fixes that keep the release: its own wheel again, a variant under another name, or a build on PyTorch's indexes."""

from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from willrun._fix.search.advised import advised_change
from willrun._fix.search.builder import ChangeBuilder, RuledOutError
from willrun._fix.search.changes import Change
from willrun._fix.search.context import PassingChange, SearchContext, describe
from willrun._fix.search.finder import IndexWheel, WheelFinder
from willrun._fix.search.nearest import ProbeResult
from willrun._fix.search.plan_steps import plan_steps
from willrun._fix.search.requirements import applicable, cuda_required, is_met
from willrun._index import IndexProblem
from willrun._index.torch import torch_indexes, torch_mirror
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.other_builds import TORCH_PACKAGES, Reason, other_builds, torch_backends
from willrun._model import causes
from willrun._model.causes import Cause, Remedy
from willrun._model.credentials import redact
from willrun._model.environment import canonical
from willrun._model.findings import Fix
from willrun._model.machine import Machine
from willrun._model.steps import Plan, Remove, with_changes
from willrun._rules.wording import listing

_REASONS: dict[Cause, Reason] = {causes.CPU_ISA_MISSING: "cpu", causes.LIBRARY_MISSING: "library"}


def _passing(
    search: SearchContext, builder: ChangeBuilder, offer: IndexWheel, step: Change, summary: str
) -> PassingChange | None:
    result, state = search.attempt_wheel(offer, builder.complete(step))
    return PassingChange(summary, state) if result is ProbeResult.PASSES else None


def find_same_release(search: SearchContext) -> PassingChange | None:
    """For a damaged or foreign copy, a wheel for a newer system, or an install without its dependencies."""
    member, package = search.members[search.key], search.context.package(search.key)
    remedies = search.finding.cause.remedies
    is_incomplete = any(canonical(wanted.name) not in search.members for wanted in member.requires)
    lacks = Remedy.DEPENDENCIES in remedies and is_incomplete
    any_wheel_helps = lacks or Remedy.REINSTALL in remedies
    if not (any_wheel_helps or Remedy.WHEEL_FOR_SYSTEM in remedies):
        return None
    offer = search.finder.exactly(search.key, member.version)
    if offer is None or not (any_wheel_helps or (package and set(offer.wheel.tags).isdisjoint(package.tags))):
        return None
    removals = (step for fix in search.finding.fixes for step in fix.steps if isinstance(step, Remove))
    rivals = [canonical(name) for removal in removals for name in removal.names]
    builder = search.builder()
    how = "with the dependencies that it lacks" if lacks else "again, from the wheel for this system"
    without = f"Remove {', '.join(rivals)}, which shares its files. " if rivals else ""
    try:
        step = replace(builder.start(offer, replacing=rivals), reinstall=() if lacks else (offer.name,))
        return _passing(search, builder, offer, step, f"{without}Install {describe(step, offer)} {how}.")
    except RuledOutError:
        return None


def find_supplier(search: SearchContext) -> PassingChange | None:
    """The newest release of each package that would supply an absent module."""
    wanted = applicable(search.finding.subjects.requirements, search.finder.platform.markers)
    if search.finding.cause != causes.DEPENDENCY_MISSING or not wanted:
        return None
    solved = search.finder.resolve(list(map(str, wanted)), (), search.members)
    if not solved or not solved[0]:
        return None
    builder, (first, *others) = search.builder(), solved[0]
    try:
        step = builder.start(first)
        for offer in others:
            step = step.then(builder.start(offer))
        names = listing(f"{offer.name} {offer.version}" for offer in solved[0])
        return _passing(search, builder, first, step, f"Install {names}.")
    except RuledOutError:
        return None


def find_advised(search: SearchContext) -> PassingChange | None:
    """The GPU build or the GPU libraries that the rules advise."""
    variables = with_changes(search.context.variables, search.state.change.variables)
    for fix in search.finding.fixes if search.finding.gpu_outcome else ():
        try:
            step = advised_change(fix, search.builder(), variables)
            result, state = search.attempt(step) if step else (None, search.state)
        except RuledOutError as error:
            search.notes.append(f"Installing {listing(fix.requirements)} was ruled out: {error}.")
            continue
        if result is ProbeResult.PASSES:
            return PassingChange(fix.summary, state, based_on=fix.steps)
    return None


def find_default_torch(search: SearchContext) -> PassingChange | None:
    """For PyTorch's CPU build, the same release from the default index, where the Linux wheels are CUDA builds."""
    torch = search.members.get("torch")
    if (search.key, search.finding.cause) != ("torch", causes.GPU_BUILD_MISSING) or not cards(search.evaluator.machine):
        return None
    offer = search.finder.exactly("torch", torch.version.public) if torch and torch.version else None
    cuda = cuda_required(search.builder().addition(offer).member.requires) if offer else ()
    if not cuda or search.cuda_objection(cuda):
        return None
    pins = {key: version.public for key, version in _torch_versions(search).items()}
    with suppress(RuledOutError):
        return _torch_build(search, search.finder, pins, Change(reinstall=tuple(pins)))
    return None


def _torch_versions(search: SearchContext) -> dict[str, Version]:
    members = search.members
    return {key: known for key in TORCH_PACKAGES if key in members and (known := members[key].version)}


def _reason_for(cause: Cause, machine: Machine) -> Reason | None:
    """Which rows of the table of other builds bear on a cause."""
    if cause == causes.CUDA_LIBRARY_MISMATCH:
        return "cuda" if cards(machine) else "no-gpu"
    return "cuda" if Remedy.OTHER_CUDA in cause.remedies else _REASONS.get(cause)


def find_variant(search: SearchContext) -> PassingChange | None:
    """The same release under another name or with an extra, such as its CPU-only build."""
    reason = _reason_for(search.finding.cause, search.evaluator.machine)
    if reason is None:
        return None
    for other in other_builds(search.key, reason):
        name, _, extra = other.removesuffix("]").partition("[")
        offer = search.finder.exactly(name, search.members.get(name, search.members[search.key]).version)
        if offer is None:
            continue
        builder = search.builder()
        try:
            step = builder.start(offer, extra, replacing=() if extra else (search.key,))
            if extra and all(is_met(wanted, search.members) for wanted in step.added[name].member.requires):
                continue  # This release has no such extra.
            # The removal deletes shared files, so a variant that is installed too must be laid down again.
            step = replace(step, reinstall=(name,) if name in search.members and not extra else ())
            summary = f"Use {other} {offer.version}, another build of the same release."
            users = [m.name for m in search.members.values() if search.key in (canonical(w.name) for w in m.requires)]
            if users and not extra:
                summary += f" {', '.join(users[:3])} will find the same modules, though `pip check` will complain."
            if found := _passing(search, builder, offer, step, summary):
                return found
        except RuledOutError as error:
            search.notes.append(f"Builds named {other} were ruled out: {error}.")
    return None


def find_torch_build(search: SearchContext) -> PassingChange | None:
    """The same releases of torch and its add-ons, built with a CUDA that suits both the GPU and the driver."""
    backends = _backends(search)
    if not backends:
        return None
    versions = _torch_versions(search)
    mirror = torch_mirror(search.evaluator.options.variables)
    base = mirror or torch_indexes()
    if base is None:
        search.notes.append("PyTorch's own builds were not read: set WILLRUN_TORCH_INDEX to their address.")
        return None
    for backend in backends:
        address = f"{base}/{backend}"
        pins = {key: f"{version.public}+{backend}" for key, version in versions.items() if version.local != backend}
        source = Change(index=redact(address), backend=None if mirror else backend)
        try:
            if found := _torch_build(search, search.finder.at(address), pins, source):
                return found
        except RuledOutError as error:
            search.notes.append(f"PyTorch's {backend} builds were ruled out: {error}.")
        except IndexProblem as problem:
            search.notes.append(f"PyTorch's own builds were not read: {problem}")
            install = tuple(f"{key}=={version}" for key, version in pins.items())
            plan = Plan(install=install, index=source.index, torch_backend=source.backend)
            summary = (
                f"Keep this release, and use PyTorch's {backend} build of it, if there is one. Its index could not be "
                "reached, so the choice comes from a table."
            )
            search.advice.append(Fix(summary, plan_steps(plan, search.context), install, plan=plan))
            break
    return None


def _backends(search: SearchContext) -> list[str]:
    torch, cause = search.members.get("torch"), search.finding.cause
    if search.key not in TORCH_PACKAGES or torch is None or torch.version is None:
        return []
    if cause == causes.CUDA_LIBRARY_MISMATCH and search.key != "torch" and torch.version.local:
        return [torch.version.local]
    if cause == causes.CUDA_LIBRARY_MISMATCH and not cards(search.evaluator.machine):
        return ["cpu"] if torch.version.local != "cpu" else []
    needs_cuda = cause == causes.GPU_BUILD_MISSING and bool(cards(search.evaluator.machine))
    known = torch_backends(torch.version.release) if needs_cuda or Remedy.OTHER_CUDA in cause.remedies else {}
    suited = [name for name, cuda in known.items() if name != torch.version.local and not search.cuda_objection(cuda)]
    # Builds drop old cards before their CUDA does, so the oldest that suits is the likeliest.
    return suited[::-1] if cause == causes.GPU_ARCH_TOO_NEW else suited


def _torch_build(
    search: SearchContext, finder: WheelFinder, pins: dict[str, str], source: Change
) -> PassingChange | None:
    offers = [offer for key, version in pins.items() if (offer := finder.exactly(key, version))]
    if not offers or len(offers) < len(pins):
        return None
    builder = search.builder(finder)
    step = replace(source, added={offer.name: builder.addition(offer) for offer in offers})
    summary = f"Use {describe(step, offers[0])}, another build of the same release."
    return _passing(search, builder, offers[0], step, summary)
