"""GPUs by name."""

import re
from dataclasses import replace

from willrun._knowledge.gpus.limits import known_limits, limits
from willrun._knowledge.gpus.pci import gpu_from_pci
from willrun._knowledge.gpus.spelling import AMD_WORDS, FILLER, NVIDIA_WORDS, key_of, without_series, words
from willrun._knowledge.gpus.tables import capability_of_chip, chip_patterns, gpu_of, row, rows
from willrun._model.errors import WillrunError
from willrun._model.gpu import Capability, Gpu

_HINT = "a compute capability such as sm_86, or an AMD target such as gfx1030, always works"
_MAX_TEXT = 300
_MAX_NAME = 6
_OTHER_VENDORS = frozenset({"intel", "arc", "apple", "qualcomm", "adreno", "mali"})
# The numbers that the next products would take. A name in the tables never gets this far.
_NEWER = {
    "nvidia": r"(?:rtx)?[6-9]0[5-9]0(?:ti|super|d)*|rtxpro[0-9]{3,4}d?|(?:g?b[3-9]|[gv]?r[1-9])00|rtx[0-9]{3,4}rubin",
    "amd": r"rx(?:9[0-9]{2}|1[0-9]{3})0(?:xtx?|gre|m|s)?|mi[4-9][0-9][05][a-z]?",
}


def lookup_gpu(text: str) -> Gpu:
    """The GPU that a name, a target, a generation or a PCI id stands for."""
    text = " ".join(text.split())
    if len(text) > _MAX_TEXT:
        raise WillrunError(f"{text[:40]!r}... is too long for the name of a GPU")
    name = words(text)
    gpu = named(name) or _by_number(text) or _by_generation(name) or newer(name, text) or _within(name)
    if gpu is None:
        raise WillrunError(f"unknown GPU {text!r}{_suggestions(name)}; {_HINT}")
    return gpu


def _vendors(name: list[str]) -> tuple[str, ...]:
    if not NVIDIA_WORDS.isdisjoint(name):
        return ("nvidia",)
    if not AMD_WORDS.isdisjoint(name):
        return ("amd",)
    return ("nvidia", "amd") if _OTHER_VENDORS.isdisjoint(name) else ()


def named(name: list[str], *, short: bool = True, vendors: tuple[str, ...] | None = None) -> Gpu | None:
    """The product that these words name, with none left over. `short` allows a missing or mistaken series."""
    key = key_of(name)
    vendors = _vendors(name) if vendors is None else vendors
    labels = [f"{vendor}:{key}" for vendor in vendors]
    if short:
        bare = without_series(key)
        # A bare `940MX` or `780M` is the whole model of a GeForce or Radeon, before it is a short form of any other.
        if bare == key:
            labels += [f"{vendor}:{'radeon' if vendor == 'amd' else 'geforce'}{key}" for vendor in vendors]
        labels += [f"{vendor}~{key}" for vendor in vendors]
        # An RTX 580 is as likely an RX 580 as a GTX 580.
        if bare != key and not re.fullmatch("rtx[0-9]{3}", key):
            # People write GTX 9800 for the 9800 GTX, and GTX 3090 for the RTX 3090.
            swapped = f"geforce{bare}{key.removesuffix(bare)}"
            labels += [label for vendor in vendors for label in (f"{vendor}:{swapped}", f"{vendor}~{bare}")]
    for label in labels:
        if cells := row("names", label):
            gpu = gpu_of(cells)
            # Keys leave this word out, but an RTX 6000 Blackwell is no Quadro RTX 6000.
            if "blackwell" not in name or _of_generation(gpu.capabilities, "blackwell"):
                return gpu
    if "blackwell" in name and key.startswith("rtx") and (cells := row("names", f"nvidia:rtxpro{key[3:]}")):
        return gpu_of(cells)
    return None


def newer(name: list[str], text: str) -> Gpu | None:
    """A GPU of unknown capability, for a name that continues a numbering past the tables."""
    for vendor in _vendors(name):
        if re.fullmatch(_NEWER[vendor], key_of(name)):
            return Gpu(vendor="amd" if vendor == "amd" else "nvidia", name=text)
    return None


def _by_number(text: str) -> Gpu | None:
    text = text.lower()
    if found := re.fullmatch(
        r"(?:sm|compute)[_ -]?([0-9]{1,2})([0-9])[af]?"
        r"|(?:(?:sm|cc|compute|capability)[_ :-]*){0,2}([0-9]{1,2})\.([0-9])[af]?(?:\+ptx)?",
        text,
    ):
        capability = int(found[1] or found[3]), int(found[2] or found[4])
        if limits(capability) is None and capability < max(known_limits()):
            raise WillrunError(f"no GPU has compute capability {capability[0]}.{capability[1]}")
        return Gpu(capabilities=(capability,))
    if re.fullmatch(r"gfx[0-9]{1,2}[0-9][0-9a-f](?::(?:xnack|sramecc)[+-]){0,2}", text):
        return Gpu(vendor="amd", gfx=text)
    if found := re.search(r"\b(?:0x|ven_)?(10de|1002)(?::|&dev_)(?:0x)?([0-9a-f]{4})\b", text):
        if gpu := gpu_from_pci(int(found[1], 16), int(found[2], 16)):
            return gpu
        raise WillrunError(f"PCI id {found[1]}:{found[2]} is not a GPU known to run CUDA or ROCm; {_HINT}")
    return None


def _of_generation(capabilities: tuple[Capability, ...], generation: str) -> tuple[Capability, ...]:
    return tuple(found for found in capabilities if known_limits()[found].generation.lower() == generation)


def _generations(name: list[str]) -> list[str]:
    # Tesla is far more often the brand of later cards than the first generation.
    known = {span.generation.lower() for span in known_limits().values()} - {"tesla"}
    return [word for word in name if word in known]


def _by_generation(name: list[str]) -> Gpu | None:
    generations = _generations(name)
    if len(generations) != 1 or set(name) - FILLER - {*generations, "lovelace", "vera", "architecture"}:
        return None
    members = [
        found for found in _of_generation(tuple(known_limits()), generations[0]) if not known_limits()[found].tegra
    ]
    with_chips = [found for found in members if found in chip_patterns()]
    return Gpu(name=generations[0].title(), capabilities=tuple(with_chips or members))


def _within(name: list[str]) -> Gpu | None:
    """The longest run of words that names a product, as in a line of lspci or a board maker's name for a card."""
    vendors = _vendors(name)
    runs = [name[at : at + size] for size in range(_MAX_NAME, 0, -1) for at in range(len(name) - size + 1)]
    runs.sort(key=lambda run: -len(key_of(run)))
    gpu = next(filter(None, (named(run, short=False, vendors=vendors) for run in runs)), None)
    # Among other words, a number without its series is too often something else.
    models = (run for run in runs if re.fullmatch(r"(?:[gr]tx)?(?:[1-5]0|16)[5-9]0(?:ti|super)*", key_of(run)))
    gpu = gpu or next(filter(None, (named(run, vendors=vendors) for run in models)), None)
    if gpu and gpu.vendor == "amd":
        return gpu
    for word in name if "nvidia" in vendors else ():
        if capability := capability_of_chip(word):
            return replace(gpu or Gpu(name=word.upper()), capabilities=(capability,))
    if gpu and (generations := _generations(name)):
        agreeing = _of_generation(gpu.capabilities, generations[0])
        return replace(gpu, capabilities=agreeing) if agreeing else None
    return gpu


def _suggestions(name: list[str]) -> str:
    from difflib import get_close_matches

    vendors = _vendors(name)
    known = {
        label.replace("~", ":").split(":")[1]: shown for label, *_, shown in rows("names") if label.startswith(vendors)
    }
    close = dict.fromkeys(known[key] for key in get_close_matches(key_of(name), known, cutoff=0.7))
    return f" (did you mean {' or '.join(close)}?)" if close else ""
