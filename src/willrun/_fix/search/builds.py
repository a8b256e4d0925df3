"""Fixes that keep the release: its own wheel again, a twin under another name, or a build on PyTorch's indexes."""

from dataclasses import replace

from willrun._fix.search.catalogue import Catalogue, Offer
from willrun._fix.search.changes import Change
from willrun._fix.search.context import Found, Search, describe
from willrun._fix.search.nearest import Result
from willrun._fix.search.proposals import Proposer, RuledOutError
from willrun._fix.search.requirements import is_met
from willrun._index import IndexProblem
from willrun._index.problems import redact
from willrun._index.torch import torch_indexes
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.other_builds import TORCH_PACKAGES, other_builds, torch_backends
from willrun._model.environment import canonical
from willrun._model.findings import Fix
from willrun._model.plans import Plan
from willrun._remedy.plans import plan_command
from willrun._remedy.searching import COPY_CAUSES, GPU_CAUSES, reasons_for


def _passing(search: Search, proposer: Proposer, offer: Offer, step: Change, summary: str) -> Found | None:
    result, state = search.attempt_wheel(offer, proposer.complete(step))
    return Found(summary, state) if result is Result.PASSES else None


def find_same_release(search: Search) -> Found | None:
    """For a damaged or foreign copy, a wheel for a newer system, or an install without its dependencies."""
    member, package = search.members[search.key], search.context.package(search.key)
    is_copy = search.finding.cause in COPY_CAUSES
    lacks = search.finding.cause in ("library-missing", "cuda-library-mismatch") and any(
        canonical(wanted.name) not in search.members for wanted in member.requires
    )
    if not (is_copy or lacks or search.finding.cause in ("glibc-too-old", "os-too-old")):
        return None
    offer = search.catalogue.exactly(search.key, member.version)
    if offer is None or not (is_copy or lacks or (package and set(offer.wheel.tags).isdisjoint(package.tags))):
        return None
    rivals = [canonical(name) for fix in search.finding.fixes if fix.plan for name in fix.plan.uninstall]
    proposer = search.proposer()
    how = "with the dependencies that it lacks" if lacks else "again, from the wheel for this system"
    without = f"Remove {', '.join(rivals)}, which shares its files. " if rivals else ""
    try:
        step = replace(proposer.start(offer, replacing=rivals), again=() if lacks else (offer.name,))
        return _passing(search, proposer, offer, step, f"{without}Install {describe(step, offer)} {how}.")
    except RuledOutError:
        return None


def find_twin(search: Search) -> Found | None:
    reasons = reasons_for(search.finding.cause, search.evaluator.machine)
    for other in (other for reason in reasons for other in other_builds(search.key, reason)):
        name, _, extra = other.removesuffix("]").partition("[")
        offer = search.catalogue.exactly(name, search.members.get(name, search.members[search.key]).version)
        if offer is None:
            continue
        proposer = search.proposer()
        try:
            step = proposer.start(offer, extra, replacing=() if extra else (search.key,))
            if extra and all(is_met(wanted, search.members) for wanted in step.added[name].member.requires):
                continue  # This release has no such extra.
            # The removal deletes shared files, so a twin that is installed too must be laid down again.
            step = replace(step, again=(name,) if name in search.members and not extra else ())
            summary = f"Use {other} {offer.version}, another build of the same release."
            users = [m.name for m in search.members.values() if search.key in (canonical(w.name) for w in m.requires)]
            if users and not extra:
                summary += f" {', '.join(users[:3])} will find the same modules, though `pip check` will complain."
            if found := _passing(search, proposer, offer, step, summary):
                return found
        except RuledOutError as error:
            search.notes.append(f"Builds named {other} were ruled out: {error}.")
    return None


def find_torch_build(search: Search) -> Found | None:
    """The same releases of torch and its add-ons, built with a CUDA that suits both the GPU and the driver."""
    backends = _backends(search)
    if not backends:
        return None
    members = search.members
    versions = {key: known for key in TORCH_PACKAGES if key in members and (known := members[key].version)}
    mirror = search.evaluator.options.variables.get("WILLRUN_TORCH_INDEX", "").rstrip("/")
    base = mirror or torch_indexes()
    if base is None:
        search.notes.append("PyTorch's own builds were not read: set WILLRUN_TORCH_INDEX to their address.")
        return None
    for backend in backends:
        address = f"{base}/{backend}"
        pins = {key: f"{version.public}+{backend}" for key, version in versions.items() if version.local != backend}
        source = Change(index=redact(address), backend=None if mirror else backend)
        try:
            if found := _torch_build(search, search.catalogue.at(address), pins, source):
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
            command = plan_command(plan, search.context, search.shell)
            search.advice.append(Fix(summary=summary, command=command, requirements=install, plan=plan))
            break
    return None


def _backends(search: Search) -> list[str]:
    torch, cause = search.members.get("torch"), search.finding.cause
    if search.key not in TORCH_PACKAGES or torch is None or torch.version is None:
        return []
    if cause == "cuda-library-mismatch" and search.key != "torch" and torch.version.local:
        return [torch.version.local]
    if cause == "cuda-library-mismatch" and not cards(search.evaluator.machine):
        return ["cpu"] if torch.version.local != "cpu" else []
    known = torch_backends(torch.version.release) if cause in GPU_CAUSES else {}
    suited = [name for name, cuda in known.items() if name != torch.version.local and not search.cuda_objection(cuda)]
    # Builds drop old cards before their CUDA does, so the oldest that suits is the likeliest.
    return suited[::-1] if cause == "gpu-arch-too-new" else suited


def _torch_build(search: Search, catalogue: Catalogue, pins: dict[str, str], source: Change) -> Found | None:
    offers = [offer for key, version in pins.items() if (offer := catalogue.exactly(key, version))]
    if not offers or len(offers) < len(pins):
        return None
    proposer = search.proposer(catalogue)
    step = replace(source, added={offer.name: proposer.addition(offer) for offer in offers})
    summary = f"Use {describe(step, offers[0])}, another build of the same release."
    return _passing(search, proposer, offers[0], step, summary)
