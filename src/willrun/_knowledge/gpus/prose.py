"""Finds the names of GPUs in prose and logs. A word that could mean something else needs a cue beside it."""

import re
from dataclasses import replace

from willrun._knowledge.gpus.limits import capability_of_chip
from willrun._knowledge.gpus.names import AMD_WORDS, BRANDS, NVIDIA_WORDS, future_product, key_of, product_named, words
from willrun._knowledge.gpus.pci import gpu_from_pci
from willrun._model.gpu import Gpu

_MAX_WORDS = 9
_CONTEXT = 30
_BRAND_WORDS = NVIDIA_WORDS | AMD_WORDS | BRANDS | {"dgx", "nvs"}

_START = (
    r"(?i)(?:(?<![a-z0-9])|(?<=\b[0-9]x))(?:nvidia|geforce|quadro|tesla|grid|radeon|instinct|jetson|titan|dgx|amd|nvs"
    r"|[gr]tx|gts?(?![a-z])|rx|[a-z]{1,2}[0-9]|10de:|1002:"
    r"|[0-9]{3,4} ?(?:ti|su|xt|gt|gs|m|ada)|(?:9|[1-5][06])[5-9]0(?![0-9]))"
)
# A word that goes on as a version or a size (1080.5, 460.91) is not a model.
_WORD = r"(?i)(?:\((?:r|tm)\))?[ _-]{0,2}(?:\((?:pascal|maxwell)\)|[a-z0-9]++(?!\.[0-9]))"
_RETAIL_NUMBER = r"9[5-8]0|10[5-8]0|16[56]0|20[678]0|[345]0[5-9]0"
# Keys that mean nothing else.
_DISTINCT = (
    r"[0-9]{3,4}(?:ti|super|tisuper|xtx?|gt[sx]?|mx|ada)|mx[1-5][0-9]0|mi[1-9][0-9]{2}[ax]?"
    r"|[ah][128]00|v100s?|g[bh][23]00|l40s|a10g|k80|a[2-6][05]00"
)
# Keys that are also cache levels, percentiles, paper sizes, part numbers and so on.
_DOUBTFUL = r"t4g?|l(?:4|20|40)|a(?:10|16|30|40)|[km][246]0[a-z]{0,2}|p40?|h20|gb10|[abkmpt][0-9]{3,4}m?|9[1-8][05]m"
_OWNER = r"my|our|an?|dual|single|two|four|[1-8] ?x"
_LABEL = r"(?:gpus?|card)(?: ?[0-9])?(?: is|:| =|=)?"
_NOUN = r"(?i)s?[ -](?:gpus?|(?:graphics |video )?cards?)\b"
_PHRASE_END = (
    r"(?i)s?(?:\s*$|[.,;:!?)](?![\w/])| \(| (?:and|or|but|with|which|that|is|has|was|it|i|in|on|for|to|at|under|using"
    r"|now|too|here|instead|does|doesn|works|worked|fails|runs|running|laptop|machine|box|server|instance|node)\b)"
)
_UNIT = r"(?i) ?(?:bytes?|packets?|[kmg]i?b(?:ps)?|ms|px|%)(?![a-z])"


def find_gpus(text: str) -> list[tuple[int, int, Gpu]]:
    """Start, end and GPU for each one named in a line. Build targets such as `sm_61` name no GPU."""
    found = []
    done = 0
    for start in re.finditer(_START, text):
        if start.start() >= done and (hit := _pci_id_at(text, start.start()) or _name_at(text, start.start())):
            found.append(hit)
            done = hit[1]
    return _without_repeats(text, found)


def _pci_id_at(text: str, start: int) -> tuple[int, int, Gpu] | None:
    found = re.match(r"(?i)(10de|1002):([0-9a-f]{4})\b(?!:)", text[start : start + 10])
    gpu = gpu_from_pci(int(found[1], 16), int(found[2], 16)) if found else None
    return (start, start + 9, gpu) if gpu else None


def _without_repeats(text: str, found: list[tuple[int, int, Gpu]]) -> list[tuple[int, int, Gpu]]:
    """Drop a name that its PCI id follows, as in `lspci -nn`. The id is more exact."""
    repeats = {at - 1 for at, (start, _, gpu) in enumerate(found) if gpu.pci_id and text.endswith("] [", 0, start)}
    return [(start, end, gpu) for at, (start, end, gpu) in enumerate(found) if gpu.pci_id or at not in repeats]


def _name_at(text: str, start: int) -> tuple[int, int, Gpu] | None:
    ends = [start]
    pattern = re.compile(_WORD)
    while len(ends) <= _MAX_WORDS and (word := pattern.match(text, ends[-1], ends[-1] + _CONTEXT)):
        ends.append(word.end())
        # Most numbers in a log can be ruled out without a look at the tables.
        if len(ends) == 2 and not _may_start_name(word[0]):
            return None
    before = text[max(0, start - _CONTEXT) : start]
    for end in reversed(ends[1:]):
        written = text[start:end]
        if re.search(r"(?i)\b(?:with(?: [0-9]+ ?gi?b?)?|card|gpus|series|workstation|mac)$", written):
            continue
        # A plural, unless the letter is part of the model, as in L40S.
        for spelling in dict.fromkeys((written, re.sub(r"(?<=[0-9])s$", "", written))):
            name = words(spelling)
            gpu = product_named(name) or (future_product(name, spelling) if name and name[0] in _BRAND_WORDS else None)
            if gpu and _means_gpu(spelling, name, before, text[end : end + _CONTEXT], text):
                return start, end, _with_chip(gpu, before)
    return None


def _may_start_name(word: str) -> bool:
    name = words(word)
    return bool(name) and (
        name[0] in _BRAND_WORDS or bool(re.fullmatch(r"titan\w*|[a-z]{0,2}[0-9]{1,4}[a-z]{0,3}", name[0]))
    )


def _means_gpu(written: str, name: list[str], before: str, after: str, line: str) -> bool:
    key = key_of(name)
    if re.match(_UNIT, after):
        return False
    if name[0] in _BRAND_WORDS or key.startswith("titan"):
        # The shell's `-gt 220`, a grid of 100, and drivers such as nvidia-470.
        if name[0] in ("gt", "gts", "grid", "rx") and written.islower() and not re.match(r"[a-z]+[0-9]", written):
            return name[0] == "rx" or _is_introduced(before, after, _OWNER)
        if key.isdigit() or key.startswith("geforce"):
            is_full_name = product_named(name, short=False) is not None
            return is_full_name or not key[-3:].isdigit() or _is_retail(key.removeprefix("geforce"))
        return key != "titan" or len(name) > 1
    if re.search(r"(?:\w[.:/#]|[$%#.])$", before) and not re.search(rf"(?i)\b{_LABEL}$|[0-9]{{2}}/$", before):
        return False
    if re.fullmatch(_DISTINCT, key):
        # In lower case, a100 may be a hexadecimal number and v100 a version.
        plain = not re.fullmatch(r"[av][0-9]+", written)
        return plain or _is_introduced(before, after, f"{_OWNER}|on|with|using")
    if re.fullmatch(_DOUBTFUL, key):
        if key[0] == "p" and re.search(r"(?i)\bp(?:50|9[059])|latenc|percentile", line):
            return bool(re.match(_NOUN, after))
        return _is_introduced(before, after, f"{_OWNER}|on|on the|with|using")
    return _is_retail(key) and _is_introduced(before, after, _OWNER)


def _is_retail(key: str) -> bool:
    return bool(re.fullmatch(_RETAIL_NUMBER, key))


def _is_introduced(before: str, after: str, openers: str) -> bool:
    """Whether the words around it make it a thing that someone has or runs on."""
    if re.match(_NOUN, after) or re.search(rf"(?i)\b{_LABEL} ?$", before):
        return True
    opened = re.search(rf"(?i)\b(?:{openers})(?: old| new)? ?$", before)
    return bool(opened and (re.match(_PHRASE_END, after) or re.match(r"(?i)[1-8] ?x", opened[0])))


def _with_chip(gpu: Gpu, before: str) -> Gpu:
    """Narrow an ambiguous name by the chip that lspci prints before it."""
    chip = re.search(r"(\w+) \[$", before)
    capability = capability_of_chip(chip[1]) if chip and gpu.vendor == "nvidia" else None
    return replace(gpu, capabilities=(capability,)) if capability else gpu
