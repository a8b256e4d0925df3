"""`wheel-tag-broken`: a wheel that needs more of the system than its platform tag says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from willrun._knowledge.cpus.names import level_needed
from willrun._knowledge.toolchains import gcc_of, glibc_release
from willrun._knowledge.wheel_policies import LinuxTag, later_tags, policy_of
from willrun._model import causes
from willrun._model.findings import Finding, Fix, Subjects
from willrun._model.loads import Reach
from willrun._model.usage import Use
from willrun._model.versions import dotted, numbers
from willrun._rules.wording import finding, listing, owner, why_loaded

_MAX_FACTS = 3
_OLDEST_IN_USE = (2, 17)


@dataclass(frozen=True, kw_only=True)
class Excess:
    """One thing that a file needs and its wheel's tag does not promise."""

    use: Use
    kind: Literal["arch", "version", "library", "unreached", "symbol", "feature"]
    """`unreached` is a library in the wheel that no search path within the wheel leads to."""
    name: str
    library: str = ""
    """The library that a version or symbol is asked of."""
    outside: tuple[str, ...] = ()
    """For a library, the file's search folders that lie outside the wheel."""

    def is_allowed_by(self, tag: LinuxTag) -> bool:
        policy = policy_of(tag)
        if self.kind == "version":
            return policy.has_version(self.name)
        if self.kind == "symbol":
            return bool(self.library) and self.name not in policy.absent_symbols.get(self.library, ())
        return self.kind == "library" and policy.has_library(self.name)


def judge_tag(tag: LinuxTag, excesses: Sequence[Excess], *, spare_old_tags: bool) -> Finding:
    """An error if the import needs a faulty file, and otherwise a warning.

    With `spare_old_tags` it is also only a warning if no system since manylinux2014 is affected. Many releases of
    PyTorch and TensorFlow are tagged so.
    """
    excesses = sorted(_highest(excesses), key=lambda excess: excess.use.reach)
    use = excesses[0].use
    deciding = [excess for excess in excesses if excess.use.reach is use.reach]
    fitting = next((later for later in later_tags(tag) if all(e.is_allowed_by(later) for e in excesses)), None)
    is_past = tag.family == "manylinux" and fitting is not None and fitting.version <= _OLDEST_IN_USE
    is_error = use.reach is Reach.REQUIRED and not (is_past and spare_old_tags)
    who = "it" if use.reach is Reach.REQUIRED else "a part of it"
    needs = listing(map(_phrase, _highest(deciding, each_file=False)), limit=2)
    facts = list(dict.fromkeys(map(_fact, excesses)))
    found = finding(
        causes.WHEEL_TAG_BROKEN,
        use,
        f"{owner(use.file)} is tagged {tag}, but {who} needs {needs}, which that tag does not promise.",
        [*facts[:_MAX_FACTS], *why_loaded(use), f"Installers take the wheel on any {_systems(tag)}."],
        list(_fixes(tag, fitting, excesses)),
        severity="error" if is_error else "warning",
        details=facts[_MAX_FACTS:],
        subjects=Subjects(
            libraries=tuple(dict.fromkeys(e.name for e in excesses if e.kind in ("library", "unreached"))),
            built_for=tuple(dict.fromkeys(e.name for e in excesses if e.kind in ("version", "arch"))),
        ),
    )
    others = dict.fromkeys(excess.use.file.name for excess in excesses if excess.use.file != use.file)
    return replace(found, evidence=replace(found.evidence, other_files=tuple(others)))


def _highest(excesses: Sequence[Excess], *, each_file: bool = True) -> list[Excess]:
    """Of the versions of one kind, and of the CPU levels, only the highest matters."""
    groups: dict[object, list[Excess]] = {}
    for excess in excesses:
        name = {"version": excess.name.rstrip("0123456789."), "feature": ""}.get(excess.kind, excess.name)
        groups.setdefault((excess.use.file if each_file else None, excess.kind, name), []).append(excess)
    return [max(group, key=_height) for group in groups.values()]


def _height(excess: Excess) -> tuple[int, ...]:
    level = level_needed([excess.name]) if excess.kind == "feature" else None
    return numbers(level.removeprefix("x86-64") if level else excess.name)


def _systems(tag: LinuxTag) -> str:
    libc = "glibc" if tag.family == "manylinux" else "musl"
    return f"{tag.arch} Linux with {libc} {dotted(tag.version)} or later"


def _phrase(excess: Excess) -> str:
    if excess.kind == "version" and (release := glibc_release(excess.name)):
        return f"glibc {dotted(release)}"
    if excess.kind == "version" and (gcc := gcc_of(excess.name)):
        return f"{excess.name} (GCC {gcc})"
    if excess.kind == "feature":
        return f"an {level_needed([excess.name]) or excess.name} CPU"
    return f"an {excess.name} processor" if excess.kind == "arch" else excess.name


def _fact(excess: Excess) -> str:
    file = excess.use.file.base
    outside = f" Its search path leads out of the wheel, to {listing(excess.outside)}." if excess.outside else ""
    match excess.kind:
        case "library":
            return f"{file} needs {excess.name}, which is neither in the wheel nor promised by the tag.{outside}"
        case "unreached":
            return f"{file} needs {excess.name}. The wheel has it, but not where the loader looks.{outside}"
        case "arch":
            return f"{file} is built for {excess.name}."
        case "feature":
            return f"{file} is marked as needing {_phrase(excess)}, and glibc refuses it on an older one."
    return f"{file} needs {excess.name} from {excess.library or 'the interpreter'}."


def _fixes(tag: LinuxTag, fitting: LinuxTag | None, excesses: Sequence[Excess]) -> Iterator[Fix]:
    kinds = {excess.kind for excess in excesses}
    if libraries := [excess.name for excess in excesses if excess.kind == "library"]:
        yield Fix(f"Put {listing(libraries)} into the wheel, with `auditwheel repair`.")
    if "unreached" in kinds:
        yield Fix("Link with an RPATH that starts with $ORIGIN and leads to the wheel's own libraries.")
    if "feature" in kinds:
        yield Fix("Build with -march=x86-64, and choose faster code at run time.")
    if kinds & {"version", "symbol", "arch"}:
        yield Fix(f"Build it in a container image for {tag}_{tag.arch}, as cibuildwheel does.")
    if fitting:
        yield Fix(f"Or tag it {fitting}_{tag.arch}, the oldest tag that promises all it needs.")
