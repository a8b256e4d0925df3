"""The processor: its name, its extensions, its architecture and the hypervisor that presents it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from willrun._knowledge.reports import mac_generation
from willrun._logs.facts.reading import HINT, PROSE, TOOL, FactReader, LogClaim, best, or_none
from willrun._model.machine import Cpu

_FAMILIES = (
    "intel", "amd", "xeon", "celeron", "pentium", "atom", "ryzen", "threadripper", "epyc", "phenom", "athlon",
    "opteron", "turion", "sempron", "core 2", "core2", "core duo", "core ultra", "i3", "i5", "i7", "i9", "fx-", "fx 4",
    "fx 6", "fx 8",
)  # fmt: skip
_GENERATIONS = (
    "penryn", "conroe", "nehalem", "westmere", "sandy bridge", "sandybridge", "ivy bridge", "ivybridge", "haswell",
    "broadwell", "skylake", "bulldozer", "piledriver", "gemini lake", "jasper lake", "apollo lake", "kvm64", "qemu64",
    "common kvm processor", "qemu virtual cpu",
)  # fmt: skip
_HYPERVISORS = {
    "virtualbox": "VirtualBox", "vmware": "VMware", "esxi": "VMware", "proxmox": "KVM", "kvm": "KVM", "qemu": "QEMU",
    "hyper-v": "Hyper-V", "parallels desktop": "Parallels", "rosetta": "Rosetta",
}  # fmt: skip
_ARCHES = {
    "x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64", "armv7l": "arm", "armv6l": "arm",
    "arm": "arm", "i686": "x86", "ppc64le": "ppc64le", "s390x": "s390x", "riscv64": "riscv64",
}  # fmt: skip
KEYWORDS = (
    *(word for word in (*_FAMILIES, *_GENERATIONS, *_HYPERVISORS) if len(word) > 4),
    "intel(r)", "xeon", "epyc", "core i", "model name", "sse2", "avx", "machdep.cpu", "macbook", "imac", "mac pro",
    "macpro", "mac mini", "macmini", "apple m", "apple silicon", "raspberry", "tegra", "hypervisor", "architecture:",
    "aarch64", "arm64", "armv7l", "x86_64",
)  # fmt: skip

_FAMILY = (
    r"(?i)\b(?:intel|amd|xeon|celeron|pentium|atom|ryzen|threadripper|epyc|phenom|athlon|opteron|turion|sempron"
    r"|core ?(?:2|duo|ultra|i[3579])|i[3579](?=[- ]?\d{3})|fx(?=[- ]?\d{4}))"
)
_FEATURE = r"(?:avx[-_ ]?512\w{0,9}|avx2?|s?sse ?[34](?:[._][12])?|fma3?|f16c|bmi2|popcnt)\b"
_MAX_NAME = 8


def read_cpu(reader: FactReader) -> Cpu:
    """The CPU that a log names or lists the flags of. What it does not say stays unknown."""
    from_name = best([*_retail(reader), *_macs(reader), *_generations(reader), *_arm_machines(reader)])
    flags = best(_flags(reader))
    cpu = from_name.value if from_name else Cpu()
    if flags:
        from willrun._knowledge.cpus.names import identify

        # A hypervisor may hide what the named model has, so the list decides.
        listed = identify(flags.value, cpu.name, "", 0, 0)
        cpu = cpu if cpu.features == flags.value else replace(listed, generation=cpu.generation)
    if source := flags or from_name:
        reader.sources["cpu"] = source.line
    arch = reader.choose("cpu", _architectures(reader)) if cpu.arch is None else cpu.arch
    if cpu.arch == "aarch64" and reader.has("armv7l", "armv6l", "gnueabihf") and not reader.has("aarch64"):
        arch = "arm"
    hypervisor = best(_hypervisors(reader))
    return replace(cpu, arch=arch, hypervisor=hypervisor.value if hypervisor else None)


def _lookup(name: str) -> Cpu | None:
    from willrun._knowledge.cpus.names import lookup_cpu

    return or_none(lookup_cpu, name)


def _is_retail(name: str) -> bool:
    """Asked first, as `lookup_cpu` searches for suggestions when it fails."""
    from willrun._knowledge.cpus.retail import retail_recipe

    return or_none(retail_recipe, name) is not None


def _is_label(text: str) -> bool:
    label = r"(?i)\W*(?:model name|machdep\.cpu\.brand_string|brand(?: string)?|processor name)\s*[:=]"
    return bool(re.match(label, text))


def _retail(reader: FactReader) -> Iterator[LogClaim[Cpu]]:
    done = (-1, 0)
    for index, match in reader.matches(_FAMILY, *_FAMILIES):
        if (index, match.start()) < done:
            continue
        rest = re.split(r"[,;|/]|\. | \((?!R\)|TM\))", reader.text(index)[match.start() : match.start() + 90])[0]
        words = re.sub(r"(?i)(?<=[nm])(?=ii\b)", " ", rest).split()[:_MAX_NAME]
        for size in range(len(words), 0, -1):
            name = " ".join(words[:size]).rstrip(".:)*`\"'?!")
            # A family alone is too vague, and "Intel Atom" or "AMD" may be anything.
            if not re.search(r"(?i)\d|\bii\b|phenom|duo", name) or not _is_retail(name) or _ends_in_prose(name):
                continue
            end = match.start() + len(name)
            done = (index, end)
            printed = _is_label(reader.text(index))
            if (printed or reader.is_stated(index, match.start(), end)) and (cpu := _lookup(name)):
                yield reader.claim(cpu, index, TOOL if printed else PROSE)
            break
    # Low-power chips go by their number alone.
    for claim in reader.said(r"\b([JN][1-6]\d[0-9][05])\b", "j1", "j3", "j4", "j5", "n3", "n4", "n5", "n6"):
        if _is_retail(claim.value) and (cpu := _lookup(claim.value)):
            yield LogClaim(cpu, claim.line, claim.rank + 0.25)


def _ends_in_prose(name: str) -> bool:
    """The numbering rules accept any tail, which would take in the rest of the sentence."""
    words = name.lower().split()
    joining = {"and", "with", "on", "in", "running", "which", "that", "but", "is", "has", "it", "the", "a"}
    last = words[-1]
    return bool(joining.intersection(words)) or (last.isalpha() and last not in ("ii", "duo", "quad", "phenom", "solo"))


def _generations(reader: FactReader) -> Iterator[LogClaim[Cpu]]:
    # Not as a compiler flag or in a kernel's name: -march=haswell, sgemm_kernel_HASWELL.
    pattern = rf"(?i)(?<![\w=/.-])(?:{'|'.join(_GENERATIONS)})(?![\w/-]|\.\w)"
    for index, match in reader.matches(pattern, *_GENERATIONS):
        text = reader.text(index)
        printed = _is_label(text)
        if "openblas" in text.lower() or not (printed or reader.is_stated(index, *match.span())):
            continue
        if cpu := (printed and _lookup(text.partition(":")[2])) or _lookup(match[0]):
            # Pentiums and Celerons lack much of what their generation has, so a model outranks it.
            yield reader.claim(cpu, index, TOOL if printed else PROSE + 0.25)


def _macs(reader: FactReader) -> Iterator[LogClaim[Cpu]]:
    pattern = r"(?i)\b(mac ?book(?: ?(?:pro|air))?|imac(?: ?pro)?|mac ?(?:pro|mini)|mbp)(?: ?(\d{1,2}),\d)?\b"
    for index, match in reader.matches(pattern, "mac", "mbp"):
        text = reader.text(index).lower()
        model = match[1].lower().replace(" ", "").replace("mbp", "macbookpro")
        near = (text[max(0, match.start() - 24) : match.start()], text[match.end() : match.end() + 45])
        # Not the year of a date, as in a mail's header or a log line.
        year = re.search(r"(?<![\d/:])(20[0-3]\d)(?![\d/:]|-\d)", " ".join(near))
        if not (year or match[2]) or not reader.is_stated(index, *match.span()):
            continue
        described = f"{text[:400]} {reader.text(index + 1)[:200].lower()}"
        generation = mac_generation(model, year=year[1] if year else "", identifier=match[2] or "", text=described)
        name = f"{year[1]} {match[1]}" if year and not match[2] else match[0]
        if generation and (cpu := Cpu(arch="aarch64") if generation == "arm" else _lookup(generation)):
            yield reader.claim(replace(cpu, name=name), index, PROSE + 0.25)


def _arm_machines(reader: FactReader) -> Iterator[LogClaim[Cpu]]:
    apple = reader.said(
        r"(?i)\bapple (?:silicon|m[1-9]\b(?: (?:pro|max|ultra))?)|\bm[1-9] (?:mac\w*|imac|pro|max|ultra|chip|air)\b"
        r"|\bmac(?:book|os)?(?: (?:pro|air|mini|studio))?(?: with| on)?(?: an?)?[ ,(]{1,2}m[1-9]\b",
        *("apple ", "mac", "m1 ", "m2 ", "m3 ", "m4 "),
    )
    boards = reader.said(
        r"(?i)\b(?:raspberry ?pi(?: ?[1-5]\w?| zero)?|r?pi ?[345](?:b\+?)?(?![\w.]\w)|graviton\d?|dgx spark"
        r"|jetson(?: (?:agx|orin|xavier|nano|nx|tx[12]|thor)){0,3})(?![\w/-])",
        *("raspberry", "pi 3", "pi 4", "pi 5", "rpi", "jetson", "graviton", "dgx spark"),
    )
    for claim in (*apple, *boards):
        yield LogClaim(Cpu(arch="aarch64", name=claim.value), claim.line, claim.rank)


def _flags(reader: FactReader) -> Iterator[LogClaim[frozenset[str]]]:
    """A complete list, as in /proc/cpuinfo or from sysctl, which terminals and mail break over lines."""
    for index in reader.lines_with("fpu ")[:5]:
        from willrun._knowledge.cpus.features import feature_named

        words = reader.text(index).lower().rpartition(":")[2].split()
        for below in range(index + 1, index + 40):
            if not re.fullmatch(r"[a-z0-9_. ]+|[A-Z0-9_. ]+", reader.text(below)):
                break
            words += reader.text(below).lower().split()
        if "sse2" not in words or any("..." in word or "\u2026" in word for word in words):
            continue
        if "machdep.cpu" in reader.text(index):
            others = reader.printed(r"machdep\.cpu\.(?:leaf7_|ext)features ?[:=](.*)", "machdep.cpu")
            words += [word for claim in others for word in claim.value.lower().split()]
            # Only the second list has AVX2, and it exists only on CPUs that have RDRAND.
            if "rdrand" in words and not reader.has("leaf7"):
                continue
        # Linux prints this after the older extensions and before the newer, so a list without it is cut short.
        elif "lahf_lm" not in words and "hypervisor" not in words:
            continue
        yield reader.claim(frozenset(filter(None, map(feature_named, words))), index, TOOL)


def _architectures(reader: FactReader) -> Iterator[LogClaim[str]]:
    names = "|".join(_ARCHES)
    words = tuple(name for name in _ARCHES if name != "arm")
    printed = reader.printed(
        rf"^Architecture: +({names})\b|^OS: .{{0,80}}\(({names})\)|\b({names}) GNU/Linux"
        rf"|\bLinux-[\w.+-]{{1,80}}-({names})-with"
        r"|RELEASE_\w{1,20} (arm64|x86_64)|host platform \(linux/(arm64|amd64)",
        *words,
    )
    paths = reader.printed(rf"[/-]({names})-linux-gnu|bit \((AMD64|ARM64)\)\]", "-linux-gnu", "bit (a", rank=HINT)
    said = reader.said(
        rf"(?i)\b(?:on|is|an?|architecture:|arch:) ({names})(?![\w/-])(?! (?:bin|wheel|build|image))", *words
    )
    for claim in (*printed, *paths, *(claim for claim in said if "mach-o" not in claim.line.text.lower())):
        yield claim._replace(value=_ARCHES[claim.value.lower()])


def _hypervisors(reader: FactReader) -> Iterator[LogClaim[str]]:
    for claim in reader.printed(r"Hypervisor vendor: +(\w+)", "hypervisor vendor"):
        yield claim._replace(value="Hyper-V" if claim.value == "Microsoft" else claim.value)
    for claim in reader.said(rf"(?i)(?<![\w/])({'|'.join(_HYPERVISORS)})(?:64)?\b(?!: )", *_HYPERVISORS):
        # lscpu names KVM among the vulnerabilities of bare metal too.
        if not claim.line.text.startswith("Vulnerability"):
            yield claim._replace(value=_HYPERVISORS[claim.value.lower()])
    for claim in reader.printed(r"\bhypervisor (?:lahf_lm|[a-z_0-9]+_)", " hypervisor ", rank=HINT):
        yield claim._replace(value="a hypervisor")
    for claim in reader.said(
        r"(?i)\b(?:on|in|inside) (?:an?|my|our) (?:\w+ )?(?:vm|vps|virtual machine)\b", " vm", " vps", "virtual machine"
    ):
        yield LogClaim("a hypervisor", claim.line, claim.rank + 1)


def read_extensions(reader: FactReader) -> tuple[frozenset[str], frozenset[str]]:
    """The extensions that the CPU is said to lack, and those that it is said to have."""
    words = ("avx", "sse3", "sse4", "sse 4", "fma", "f16c", "bmi2", "popcnt")
    if not reader.has(*words):
        return frozenset(), frozenset()
    from willrun._knowledge.cpus.features import X86_FEATURES, without

    owner = r"\b(?:cpus?|processors?|machine|computer|pc|laptop|server|vm|host|hardware|mine|which|that|it|i)"
    listed = rf"((?:{_FEATURE}(?:, | or | and | nor |/| )?){{1,12}})"
    lacks: set[str] = set()
    has: set[str] = set()
    for index, match in reader.matches(
        rf"(?i){owner}\b[^.:;!?]{{0,40}}?\b(?:(no|without|lacks?|lacking|(?:not|\w+n['\u2019]?t) "
        rf"(?:seem to )?(?:support|have))"
        rf"|has|have|supports) (?:the |any |support for )?{listed}",
        *words,
    ):
        # "A build that has no AVX" is about the program.
        about = reader.text(index)[max(0, match.start() - 20) : match.start(2)].lower()
        if re.search(r"buil[dt]|compil|wheel|binar|version", about) or not reader.is_stated(index, *match.span()):
            continue
        (lacks if match[1] else has).update(_features(match[2]))
        reader.sources.setdefault("cpu", reader.lines[index])
        if not match[1] and (rest := re.match(rf"(?i),? ?but (?:not|no) {listed}", reader.text(index)[match.end() :])):
            lacks.update(_features(rest[1]))
    for claim in reader.wrapped(r"compiled to use (\S{3,12}) instructions, but these", "but these"):
        lacks.update(_features(claim.value))
    for claim in reader.printed(r"was not compiled to use: ([\w. ]{1,200})", "not compiled to use"):
        has.update(_features(claim.value))
    lacking = frozenset(X86_FEATURES) - without(X86_FEATURES, lacks)
    return lacking, frozenset(has) - lacking


def _features(text: str) -> set[str]:
    from willrun._knowledge.cpus.features import feature_named

    written = (re.sub(r"[-_. ]", "", name.lower()) for name in re.findall(f"(?i){_FEATURE}", text))
    usual = {"avx512": "avx512f", "sse4": "sse41", "fma3": "fma"}
    return set(filter(None, (feature_named(usual.get(name, name)) for name in written)))
