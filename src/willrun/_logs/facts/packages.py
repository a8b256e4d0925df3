"""The packages that are installed, with their versions and the CUDA that each is built for."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from willrun._knowledge.reports import Package, packages
from willrun._logs.facts.cuda import cuda_version
from willrun._logs.facts.reading import HINT, PROSE, TOOL, FactReader, LogClaim, best
from willrun._model.logs import Mention

KEYWORDS = (
    "+cu", "+cpu", "+rocm", "successfully installed", "already satisfied", ".whl", "used to build", "version:",
    "cudatoolkit", "pytorch-cuda", "torch==", "torch 1.", "torch 2.", "tensorflow==", "numpy==", "numpy 1.", "numpy 2.",
    "-cuda1", "-gpu", "llm engine",
)  # fmt: skip

_VARIANT = r"(?:[-_](?:gpu|cpu|rocm|macos|headless|cu(?:da)?\d{2,3}x?))?"
_VERSION = r"\d{1,4}\.\d{1,3}(?:\.\d{1,4}){0,2}(?:[-.]?(?:a|b|rc|dev|post)\d{1,14}){0,2}"
_AFTER_NAME = (
    rf"(?i)({_VARIANT})(?![a-z_])(?:(?:\.__version__\)?|[ _]?version"
    rf"(?: \([a-z ]{{1,30}}\))?| is| to| LLM engine| API server version)?"
    rf"[\s:=*`(|'\"-]{{0,80}}+v?({_VERSION})(?:\+([\w.]{{0,30}}\w))?(?!\d))?"
)
_MAX_PER_NAME = 60


class _Seen(NamedTuple):
    """One mention of a package. `family` is its name without a variant such as `-gpu`."""

    family: str
    name: str
    version: str | None = None
    cuda: str | None = None


@cache
def _spellings() -> dict[str, Package]:
    return {spelling: package for package in packages().values() for spelling in package.spellings}


def family_of(name: str) -> Package | None:
    """The row for `onnxruntime-gpu` is that of `onnxruntime`."""
    return _spellings().get(name) or _spellings().get(name.rpartition("-")[0])


def read_packages(reader: FactReader) -> tuple[Mention, ...]:
    """The packages that a log mentions, those likeliest to have failed first."""
    frames = _frames(reader)
    claims = [*frames, *_named(reader), *_marked(reader), *_builds(reader), *_printed_versions(reader)]
    claims += _unlisted(reader, {claim.value.family for claim in frames} - set(packages()))
    families: dict[str, list[LogClaim[_Seen]]] = {}
    for claim in sorted(claims, key=lambda claim: (claim.rank, claim.line.number)):
        families.setdefault(claim.value.family, []).append(claim)
    deepest = {claim.value.family: at for at, claim in enumerate(frames)}

    def prominence(family: str) -> tuple[bool, bool, bool, int]:
        row, own = packages().get(family), families[family]
        lead = bool(row and "lead" in row.traits)
        # A line of `pip list` shows a package to be there, not to be involved.
        involved = any(claim.rank != TOOL for claim in own)
        first = min(claim.line.number for claim in own)
        return not (lead and involved), family not in deepest, not lead, -deepest.get(family, -first)

    mentions = []
    for family in sorted(families, key=prominence):
        own = families[family]
        versioned = best(claim for claim in own if claim.value.version)
        version = versioned.value.version if versioned else None
        agreeing = [claim.value for claim in own if claim.value.version in (None, version)]
        name = next((seen.name for seen in agreeing if seen.name != family), family)
        cuda = next((seen.cuda for seen in agreeing if seen.cuda), None)
        reader.sources[name] = (versioned or own[0]).line
        mentions.append(Mention(name=name, version=version, cuda=cuda, in_traceback=family in deepest))
    return tuple(mentions)


def _frames(reader: FactReader) -> list[LogClaim[_Seen]]:
    found = []
    for index, match in reader.matches(r"(?:site|dist)-packages[/\\]{1,2}([A-Za-z]\w{0,60})[/\\.]", "-packages"):
        folder = match[1].lower().removesuffix("_core")
        row = _spellings().get(folder)
        name = row.name if row else folder.replace("_", "-")
        if name not in ("pip", "nvidia", "setuptools", "pkg-resources") and "satisfied" not in reader.text(index):
            found.append(reader.claim(_Seen(name, name), index, HINT))
    return found


def _marked(reader: FactReader) -> Iterator[LogClaim[_Seen]]:
    for package in packages().values():
        # A checkout has no site-packages in its path, but repeats the name.
        for index in reader.lines_with(*package.marks, f"/{package.name}/{package.name}/")[:1]:
            yield reader.claim(_Seen(package.name, package.name), index, HINT)


def _named(reader: FactReader) -> Iterator[LogClaim[_Seen]]:
    for spelling, package in _spellings().items():
        yield from _occurrences(reader, spelling, package.name)


def _unlisted(reader: FactReader, names: set[str]) -> Iterator[LogClaim[_Seen]]:
    """The versions of packages that are in the traceback but not in the table."""
    for name in sorted(names)[:_MAX_PER_NAME]:
        for spelling in dict.fromkeys((name, name.replace("-", "_"))):
            yield from (claim for claim in _occurrences(reader, spelling, name) if claim.value.version)


def _occurrences(reader: FactReader, spelling: str, family: str) -> Iterator[LogClaim[_Seen]]:
    indexes = reader.lines_with(spelling)
    # The list of versions often comes after a long traceback.
    for index in [at for at in indexes if not reader.text(at).startswith("File ")][: _MAX_PER_NAME * 3]:
        text = reader.text(index)
        lowered, start = text.lower(), -1
        for _ in range(8):
            start = lowered.find(spelling, start + 1)
            if start < 0:
                break
            before = text[start - 1 : start]
            follows_word = before == "_" and text[: start - 1][-1:].isalnum()
            if follows_word or before in ("-", ".") or (before.isalnum() and before.isascii()):
                continue
            match = re.compile(_AFTER_NAME).match(text, start + len(spelling))
            if match and (claim := _occurrence(reader, index, start, match, family)):
                yield claim


def _occurrence(
    reader: FactReader, index: int, start: int, match: re.Match[str], family: str
) -> LogClaim[_Seen] | None:
    text = reader.text(index)
    variant, version, local = match[1].lower().replace("_", "-"), match[2], match[3]
    before, after = text[max(0, start - 200) : start], text[match.end() : match.end() + 200]
    is_absent = "No module named" in before or after.startswith((" is not installed", " not installed"))
    if is_absent or (before[-1:] in ("/", "\\") and not version):
        return None
    # The channel at the end of a line of `conda list`.
    if not version and not after and before.endswith("  "):
        return None
    is_short = match.pos - start < min(4, len(family)) and text[start : match.pos].isalpha()
    # Short names such as `tf` are variables too, and `pytorch-lightning` is another package.
    if not version and (is_short or after[:1] in ("-", "/") or (after[:1].isalnum() and after[0].isascii())):
        return None
    listed = version and (
        "Successfully installed" in text[:40]
        or (before in ("", "[pip3] ", "[pip] ", "[conda] ") and re.fullmatch(r"| +\S*[_\d]\S*(?: +\S+)?| +/\S+", after))
    )
    if not listed and not reader.is_stated(index, start, match.end()):
        return None
    # The first word of a conda build string, or "with CUDA 12.1" in prose.
    build = re.match(
        r"(?i) +(?:py[\d.]+_)?(cpu|cuda\d[\d.]*\d)|[ ,(]{1,2}(?:(?:built )?(?:with|for|\+) )?(cu(?:da ?)?\d[\d.]*\d)",
        after,
    )
    written = build and (build[1] or (build[2] if _is_of_package(family, build[0]) else None))
    cuda = _cuda_tag(local or "") or _cuda_tag(variant[1:]) or _cuda_tag(written or "")
    unlisted_rank = PROSE if version and ".whl" not in after else HINT
    return reader.claim(_Seen(family, family + variant, version, cuda), index, TOOL if listed else unlisted_rank)


def _is_of_package(family: str, written: str) -> bool:
    """After a comma, "CUDA 12.1" is the next item of a list, and only some packages come with a CUDA of their own."""
    row = packages().get(family)
    return "cuda" not in written.lower() or bool(row and "bundles" in row.traits and not written.startswith(","))


def _cuda_tag(text: str) -> str | None:
    if text.lower().startswith("cpu"):
        return "cpu"
    found = re.match(r"(?i)cu(?:da ?)?\d{1,3}(?:\.\d)?", text)
    return cuda_version(found[0]) if found else None


def _builds(reader: FactReader) -> Iterator[LogClaim[_Seen]]:
    """Lines that give the CUDA version of PyTorch without naming its release."""
    printed = reader.printed(
        r"CUDA used to build PyTorch *: (None|[\d.]+)|^(?:\[conda\] )?pytorch-cuda[ =]+([\d.]+)"
        r"|PyTorch (?:has|was compiled with) CUDA Version=([\d.]+)",
        *("used to build", "pytorch-cuda", "cuda version="),
    )
    mismatch = reader.wrapped(r"used\s?to\s?compile\s?PyTorch\s?\((\d+\.\d)", "to compile pytorch")
    said = reader.said(
        r"(?i)torch\.version\.cuda\W{1,9}(?:is |returns |gives |shows )?(\d+\.\d)|/whl/(?:nightly/)?(cu\d{2,3}|cpu)\b"
        r"|torch\b[^.,;:]{0,40}?\b(?:the|for|with) (cuda ?\d+\.\d|cu\d{2,3})|torch\b.{0,80}"
        r"(?:cudatoolkit|-cuda)=(\d+\.\d)",
        "torch",
    )
    conda = reader.printed(r"^(?:\[conda\] )?cudatoolkit[ =]+(\d+\.\d)", "cudatoolkit", rank=HINT)
    for claim in (*printed, *mismatch, *said, *(conda if reader.has("torch") else ())):
        without_cuda = claim.value in ("None", "cpu")
        if without_cuda and any(reader.printed(r"ROCM used to build PyTorch *: \d", "rocm used")):
            continue
        if cuda := "cpu" if without_cuda else cuda_version(claim.value):
            yield LogClaim(_Seen("torch", "torch", cuda=cuda), claim.line, claim.rank)


def _printed_versions(reader: FactReader) -> Iterator[LogClaim[_Seen]]:
    """`pip show`, pip's "already satisfied", and `__version__` at a prompt."""
    for index, match in reader.matches(r"^Name: (\S+)$|\b(\w+)\.__version__\W*$", "name: ", "__version__"):
        found = re.fullmatch(rf"(?:Version: |Out\[\d+\]: )?'?({_VERSION})(?:\+(\S+?))?'?", reader.text(index + 1))
        if found:
            yield reader.claim(_seen(match[1] or match[2], found[1], found[2]), index + 1, TOOL)
    pattern = rf"already satisfied: ([\w.-]+).{{0,600}} \(({_VERSION})(?:\+([\w.]+))?\)$"
    for index, match in reader.matches(pattern, "already satisfied"):
        if family_of(match[1].lower()):
            yield reader.claim(_seen(match[1], match[2], match[3]), index, TOOL)


def _seen(written: str, version: str, local: str | None) -> _Seen:
    name = written.lower().replace("_", "-")
    row = family_of(name)
    if row and name in row.spellings:
        name = row.name
    return _Seen(row.name if row else name, name, version, _cuda_tag(local or name.rpartition("-")[2]))
