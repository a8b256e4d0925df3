"""The machine's GPUs, and the architectures that the failing build has code for."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from willrun._logs.facts.reading import HINT, PROSE, TOOL, FactReader, LogClaim, best, or_none
from willrun._model.gpu import Gpu, GpuTarget

KEYWORDS = (
    "nvidia", "geforce", "quadro", "tesla", "titan", "gtx", "rtx", "radeon", "instinct", "jetson", "grid k", "gfx",
    "capabilit", "sm_", "compute_", "arch_list", "cuda_arch", "compiled for", "archs =", "cuda devices", "a100", "h100",
    "v100", "unsupported sm", "gpu model", "compute_cap",
)  # fmt: skip

_BRANDS = ("nvidia", "geforce", "quadro", "tesla", "titan", "gtx", "rtx", "radeon", "jetson", "instinct")
# Anything that `find_gpus` could take for a name. It saves loading the tables for a log that has none.
_MAY_NAME = (
    r"(?i)(?:nvidia|geforce|quadro|tesla|grid|radeon|instinct|jetson|titan|dgx|[gr]tx|\b(?:rx|gts?|nvs) ?\d|10de:"
    r"|(?<![\w./-])(?:\dx)?(?:(?:[abhklmptv]|g[bh]|m[xi])\d{1,4}[a-z]{0,2}|\d{2,3}0 ?(?:ti|super|xtx?|gtx?|mx?)"
    r"|(?:9|[1-5][06])[5-9]0s?)\b(?!\.\d))"
)
_LISTING = (
    r"(?i)\bgpu ?\d+ ?:|\bdevice:? ?\d+\b|\bname: |found gpu ?\d|vga compatible|3d controller|product name"
    r"|marketing name"
    r"|^\W*\d+ {2,}\w.*(?:\bO(?:n|ff)\b|WDDM|TCC)|, \d+ MiB|with cuda capability|\bcuda:\d"
)
_CAPABILITY = (
    r"(?i)(?:(?:compute|cuda)[ _]?cap(?:ability|\.)?(?: major/minor version number)?(?: is| of)?|\bcc)"
    r"[\s:=*(]{0,30}+(?:sm_?(\d{1,2})(\d)|(\d{1,2})(?:\.|, )(\d))(?!\d|\.\d)"
    r"|major[:=] ?(\d{1,2}),? minor[:=] ?(\d)|unsupported sm: 0x([1-9a-c])0(\d)"
)
_NEARBY = 40
_MAX_LINES = 400
_MAX_NAMES = 200
_MAX_NAMES_IN_A_LINE = 12


def read_gpus(reader: FactReader) -> tuple[Gpu, ...] | None:
    """The GPUs that a log names or gives the capability of, or None if it has neither."""
    names = _first_group(list(_names(reader)))
    numbered = _first_group([*_capabilities(reader), *_gfx_targets(reader)])
    gpus = list(dict.fromkeys(claim.value for claim in names))
    for claim in numbered:
        beside = [name.value for name in names if name.line == claim.line]
        gpus = _with_number(gpus, claim, beside, overrules=not names or claim.rank < names[0].rank)
    if first := best([*names, *numbered]):
        reader.sources["gpu"] = first.line
    return tuple(gpus) or None


def _first_group(claims: list[LogClaim[Gpu]]) -> list[LogClaim[Gpu]]:
    """A tool lists a machine's GPUs on neighbouring lines, and a writer in one sentence."""
    first = best(claims)
    if first is None:
        return []
    last = first.line.number + (_NEARBY if first.rank == TOOL else 0)
    return [claim for claim in claims if claim.rank == first.rank and claim.line.number <= last]


def _with_number(gpus: list[Gpu], claim: LogClaim[Gpu], beside: list[Gpu], *, overrules: bool) -> list[Gpu]:
    """Attach a capability or a gfx target to the card that it belongs to."""
    number = claim.value
    same = [gpu for gpu in gpus if gpu.vendor == number.vendor]
    fitting = [gpu for gpu in same if gpu.gfx == number.gfx and set(number.capabilities) <= set(gpu.capabilities)]
    vague = [gpu for gpu in same if not gpu.capabilities and not gpu.gfx]
    printed = [gpu for gpu in beside if gpu in same and claim.rank == TOOL]
    if owners := fitting or printed or vague:
        exact = replace(owners[0], capabilities=number.capabilities, gfx=number.gfx)
        return [exact if gpu == owners[0] else gpu for gpu in gpus]
    if overrules:
        return [*(gpu for gpu in gpus if gpu not in same or not gpu.name), number]
    return [*gpus, number] if claim.rank == TOOL else gpus


def _names(reader: FactReader) -> Iterator[LogClaim[Gpu]]:
    # Brands are looked for everywhere, bare models only where a writer would introduce the machine.
    count, allowance = len(reader.lines), _MAX_NAMES
    for index in sorted({*range(min(count, _MAX_LINES)), *reader.lines_with(*_BRANDS)[:_MAX_LINES]}):
        text = _complete_cut_names(reader.text(index)[:2000])
        candidates = list(islice(re.finditer(_MAY_NAME, text), _MAX_NAMES_IN_A_LINE + 1))
        if not candidates:
            continue
        from willrun._knowledge.gpus.prose import find_gpus

        # Each candidate costs several look-ups, and a text with so many names describes no one machine.
        allowance -= len(candidates)
        if allowance < 0:
            return
        if len(candidates) > _MAX_NAMES_IN_A_LINE:
            text = text[: candidates[-1].start()]
        for start, end, gpu in find_gpus(text) or _listed_bare(text):
            listed = re.search(_LISTING, text[:400]) or "name" in reader.text(index - 1).split(", ")
            if listed and not reader.is_code(index, start) and not _is_advice(text[:start]):
                yield reader.claim(gpu, index, TOOL)
            elif reader.is_stated(index, start, end):
                yield reader.claim(gpu, index, HINT if text[start - 1 : start] in ("/", "_", "-") else PROSE)


def _listed_bare(text: str) -> list[tuple[int, int, Gpu]]:
    """A model without its brand is a GPU where it is an item in a description of a CUDA setup."""
    from willrun._knowledge.gpus.prose import find_gpus

    item = re.search(r"(?:^|[,/+|] )([A-Z]\d{1,4}[A-Z]?|[1-5]0[5-9]0)(?= ?[,/+|]| node| instance|$)", text)
    if not item or not re.search(r"(?i)(?:cuda|driver) ?\d", text):
        return []
    return [(*item.span(1), gpu) for _, _, gpu in find_gpus(f"GPU: {item[1]}")]


def _is_advice(before: str) -> bool:
    return "want to use" in before or "works " in before


def _complete_cut_names(text: str) -> str:
    """nvidia-smi cuts long names. All models that `GTX 108...` or `V100-SXM2...` may stand for share a capability."""
    if "..." not in text:
        return text
    text = re.sub(r"\b([GR]TX (?:10|16|[2-5]0)[5-9])\.\.\.", r"\g<1>0   ", text)
    return re.sub(r"(?<=\d0)S?-[\w-]{0,12}\.\.\.", "   ", text)


def _capabilities(reader: FactReader) -> Iterator[LogClaim[Gpu]]:
    for claim in reader.wrapped(r"with\s?CUDA\s?capability\s?(sm_\d{2,3})\s?is\s?not", "sm_"):
        yield from _gpu_claims(claim)
    for index, match in reader.matches(_CAPABILITY, "capab", "compute cap", "major", "unsupported sm", "cc "):
        major, minor = (group for group in match.groups() if group)
        text = reader.text(index)
        before = text[max(0, match.start() - 50) : match.start()].lower().rpartition(". ")[2]
        if any(word in before for word in ("minimum", "maximum", "require", "support", "compiled", "built", "only")):
            continue
        printed = match.lastindex in (6, 8) or re.search(
            r"(?i)device|gpu ?\d|which is of|your .{0,60} has|major/minor|computecap|GPU Compute Capability:",
            text[:400],
        )
        bound = re.match(r"\+| (?:or|and) (?:hi|ab|gr|la|ne|up)", text[match.end() :])
        if not bound and ((printed and not reader.is_code(index, 0)) or reader.is_stated(index, *match.span())):
            value = f"{int(major, 16) if match.lastindex == 8 else major}.{minor}"
            yield from _gpu_claims(reader.claim(value, index, TOOL if printed else PROSE))
    for claim in reader.printed(
        r"(?:compatible with CUDA arch|which is of|current GPU architecture is) (\d{2,3})\b", "arch"
    ):
        # 610 is the value of __CUDA_ARCH__ for sm_61, while 100 and 120 are targets themselves.
        is_tenfold = claim.value[2:] == "0" and claim.value > "2"
        yield from _gpu_claims(claim._replace(value=f"sm_{claim.value[:-1] if is_tenfold else claim.value}"))
    for claim in reader.said(r"(?i)(?:\b(?:gpu|card) is (?:an? )?|\bmy |[\di] \()(sm_?\d{2,3})\b", "sm_", "(sm"):
        yield from _gpu_claims(claim)
    for index in reader.lines_with("compute_cap"):
        if row := re.search(r"(?:^|, )(\d{1,2}\.\d)(?:,|$)", reader.text(index + 1)):
            yield from _gpu_claims(reader.claim(row[1], index + 1, TOOL))


def _gfx_targets(reader: FactReader) -> Iterator[LogClaim[Gpu]]:
    for index, match in reader.matches(r"\bgfx\d{2,3}[0-9a-f]\b(?![-_.]\w)", "gfx"):
        text = reader.text(index)
        before = text[max(0, match.start() - 200) : match.start()].lower()
        # Lists of targets, flags and file names are about builds.
        if len(set(re.findall(r"gfx\w+", text))) > 1 and "gpu arch" not in before[-14:]:
            continue
        if "[found]" in text.lower() or re.search(r"name: +$|gpu arch ?: $|device \d|gcnarchname", before):
            yield from _gpu_claims(reader.claim(match[0], index, TOOL))
        elif not re.search(r"(?:[=/]|--|targets?\W{0,3})$", before) and reader.is_stated(index, *match.span()):
            yield from _gpu_claims(reader.claim(match[0], index, PROSE))


def _gpu_claims(claim: LogClaim[str]) -> Iterator[LogClaim[Gpu]]:
    from willrun._knowledge.gpus.names import lookup_gpu

    if gpu := or_none(lookup_gpu, claim.value):
        yield LogClaim(gpu, claim.line, claim.rank)


def read_targets(reader: FactReader) -> frozenset[GpuTarget]:
    """The GPU architectures that a log says the failing build has code for."""
    return reader.choose("built_for", (claim for claim in _target_lists(reader) if claim.value)) or frozenset()


def _target_lists(reader: FactReader) -> Iterator[LogClaim[frozenset[GpuTarget]]]:
    spelled = r"((?:[\s,'\"]{0,9}(?:sm|compute)_\d{2,3}[af]?){1,40})"
    for claim in (
        *reader.wrapped(rf"supports\s?CUDA\s?capabilities{spelled}", "capabilities"),
        *reader.printed(
            rf"(?:NVCC flags for:|GPU arch\(s\) +:|\[(?=['\"]sm_)){spelled}", "flags for", "arch(s)", "['sm_", '["sm_'
        ),
    ):
        yield LogClaim(_parse_targets(claim.value), claim.line, claim.rank)
    # ggml prints the values of __CUDA_ARCH__, which are ten times the target.
    for claim in reader.printed(r"(?:compiled for:|ARCHS =) (\d{3,4}(?:,\d{3,4}){0,40})\b", "compiled for:", "archs ="):
        targets = frozenset(GpuTarget("sass", int(number) // 10) for number in claim.value.split(","))
        yield LogClaim(targets, claim.line, claim.rank)
    for index, match in reader.matches(
        r"(?:CUDA_ARCH_LIST|CUDA_ARCHITECTURES|CUDA_ARCH_BIN|COMPUTE_CAPABILITIES|CUDA Archs|NVIDIA GPU arch)"
        r"[=: \"']{1,30}((?:\d{1,2}\.?\d[af]?(?:\+PTX|-real|-virtual)?[ ;,]{0,2}){1,40})",
        *("cuda_arch", "compute_capabilities", "cuda archs", "gpu arch"),
    ):
        if reader.is_stated(index, *match.span()):
            yield reader.claim(_parse_arch_list(match[1], cmake="ARCHITECTURES" in match[0]), index, PROSE)
    yield from _flags(reader)


def _parse_targets(text: str) -> frozenset[GpuTarget]:
    return frozenset(
        GpuTarget("sass" if kind == "sm" else "ptx", int(number), suffix)
        for kind, number, suffix in re.findall(r"(sm|compute)_(\d{2,3})([af]?)", text)
    )


def _parse_arch_list(text: str, *, cmake: bool) -> frozenset[GpuTarget]:
    targets = set()
    for number, suffix, extra in re.findall(r"(\d{2,3})([af]?)(\+PTX|-real|-virtual)?", text.replace(".", "")):
        if extra != "-virtual":
            targets.add(GpuTarget("sass", int(number), suffix))
        if extra in ("+PTX", "-virtual") or (cmake and not extra):
            targets.add(GpuTarget("ptx", int(number), suffix))
    return frozenset(targets)


def _flags(reader: FactReader) -> Iterator[LogClaim[frozenset[GpuTarget]]]:
    """nvcc's flags, over all the lines of one command or assignment."""
    for index in reader.lines_with("code=", "-arch=sm_", "-arch sm_")[:20]:
        text = reader.text(index)
        first = re.search(r"-{1,2}(?:gencode|generate-code|arch)\b", text)
        if not first or text.lstrip().startswith("#") or not reader.is_stated(index, *first.span()):
            continue
        last = index
        while last < index + _NEARBY and "gencode" in reader.text(last + 1):
            last += 1
        command = " ".join(reader.text(at).partition("#")[0] for at in range(index, last + 1))
        codes = re.findall(r"code=[\\\"'\[]{0,3}((?:(?:sm|compute)_\d{2,3}[af]?,?){1,9})", command)
        # A real architecture after -arch stands for its machine code and its PTX.
        codes += [f"sm_{number} compute_{number}" for number in re.findall(r"-arch[= ]sm_(\d{2,3}[af]?)", command)]
        yield reader.claim(_parse_targets(" ".join(codes)), index, PROSE)
