"""GPUs by name. The many spellings of a name reduce to one key, here and when the table of names is generated."""

import re
from dataclasses import replace

from willrun._knowledge.gpus.limits import capability_of_chip, known_limits, limits
from willrun._knowledge.gpus.pci import gpu_from_pci, gpu_with_key
from willrun._knowledge.tables import read_table
from willrun._model.errors import WillrunError
from willrun._model.gpu import Capability, Gpu

BRANDS = frozenset({"geforce", "quadro", "tesla", "grid", "radeon", "instinct", "jetson"})
NVIDIA_WORDS = frozenset({"nvidia", "geforce", "quadro", "tesla", "gtx", "rtx", "gt", "gts", "titan", "jetson"})
AMD_WORDS = frozenset({"amd", "ati", "radeon", "instinct", "rx"})

# Words that never tell one chip from another.
FILLER = frozenset(
    """nvidia amd ati corporation gpu gpus graphics card laptop notebook mobile embedded maxq with design edition
    generation workstation blackwell oem mac refresh green lhr lite hash rate pcie fhhl dgxs nvl nvl16 cnx ac hgx sff
    series""".split()  # noqa: SIM905
)
_DETAIL = r"\((?:r|tm)\)|\b(?:[0-9]{1,3} ?gi?b|[0-9]{1,2}g|max.q|rev\.? ?\w|v[23]|sxm[0-9]?|(?:hbm|g?ddr)[0-9][ex]?)\b"
_JOINED = r"\b(nvidia|geforce|quadro|tesla|radeon|gtx|rtx|rx|gts?(?=[0-9]{2}0))(?=\w)|(?<=[0-9])(ti|super|xtx?|ada)"
_HINT = "a compute capability such as sm_86, or an AMD target such as gfx1030, always works"
MAX_NAME_LENGTH = 300
_MAX_WORDS = 6
_OTHER_VENDORS = frozenset({"intel", "arc", "apple", "qualcomm", "adreno", "mali"})
# The numbers that the next products would take. A name in the tables never gets this far.
_NEWER = {
    "nvidia": r"(?:rtx)?[6-9]0[5-9]0(?:ti|super|d)*|rtxpro[0-9]{3,4}d?|(?:g?b[3-9]|[gv]?r[1-9])00|rtx[0-9]{3,4}rubin",
    "amd": r"rx(?:9[0-9]{2}|1[0-9]{3})0(?:xtx?|gre|m|s)?|mi[4-9][0-9][05][a-z]?",
}


def lookup_gpu(text: str) -> Gpu:
    """The GPU that a name, a target, a generation or a PCI id stands for."""
    text = " ".join(text.split())
    if len(text) > MAX_NAME_LENGTH:
        raise WillrunError(f"{text[:40]!r}... is too long for the name of a GPU")
    name = words(text)
    gpu = (
        gpu_by_number(text)
        or product_named(name)
        or gpu_by_generation(name)
        or future_product(name, text)
        or _product_within(name)
    )
    if gpu is None:
        raise WillrunError(f"unknown GPU {text!r}{_suggestions(name)}; {_HINT}")
    return gpu


def words(text: str) -> list[str]:
    """Lower-case words, without memory sizes and form factors: `RTX3090Ti-24GB` gives rtx, 3090, ti."""
    text = re.sub(_DETAIL, " ", text.lower().replace("_", " "))
    for _ in range(2):  # A brand and a series can both be joined on.
        text = re.sub(_JOINED, r" \g<0> ", text)
    return re.findall(r"[a-z0-9]+", text)


def key_of(name: list[str]) -> str:
    """The key for a name's words. A brand stays only before a bare number: a Quadro 410 is not a GeForce 410."""
    kept = [word for word in name if word not in FILLER]
    while len(kept) > 1 and kept[0] in BRANDS and not kept[1][0].isdigit():
        del kept[0]
    if len(kept) > 2 and kept[0] == "rtx" and kept[2] == "pro":
        kept[1:3] = "pro", kept[1]
    return "".join(kept)


def without_series(key: str) -> str:
    """What people say for short: `1080ti` for `gtx1080ti`."""
    for series in ("geforce", "radeon", "gtx", "rtx", "gts", "gt", "rx"):
        if key.startswith(series):
            return key.removeprefix(series)
    return key


def vendors_of(name: list[str]) -> tuple[str, ...]:
    """The vendors whose product these words can name."""
    if not NVIDIA_WORDS.isdisjoint(name):
        return ("nvidia",)
    if not AMD_WORDS.isdisjoint(name):
        return ("amd",)
    return ("nvidia", "amd") if _OTHER_VENDORS.isdisjoint(name) else ()


def product_named(name: list[str], *, short: bool = True, vendors: tuple[str, ...] | None = None) -> Gpu | None:
    """The product that these words name, with none left over. `short` allows a missing or mistaken series."""
    key = key_of(name)
    vendors = vendors_of(name) if vendors is None else vendors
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
        gpu = gpu_with_key(label)
        # Keys leave this word out, but an RTX 6000 Blackwell is not a Quadro RTX 6000.
        if gpu and ("blackwell" not in name or _of_generation(gpu.capabilities, "blackwell")):
            return gpu
    if "blackwell" in name and key.startswith("rtx"):
        return gpu_with_key(f"nvidia:rtxpro{key[3:]}")
    return None


def future_product(name: list[str], text: str) -> Gpu | None:
    """A GPU of unknown capability, for a name that continues a numbering past the tables."""
    for vendor in vendors_of(name):
        if re.fullmatch(_NEWER[vendor], key_of(name)):
            return Gpu(vendor="amd" if vendor == "amd" else "nvidia", name=text)
    return None


def gpu_by_number(text: str) -> Gpu | None:
    """The GPU for a compute capability, an AMD target, or a text with a PCI id."""
    text = text.lower()
    if found := re.fullmatch(
        r"(?:sm|compute)[_ -]?([0-9]{1,2})([0-9])[af]?"
        r"|(?:(?:sm|cc|compute|capability)[_ :-]*){0,2}([0-9]{1,2})\.([0-9])[af]?(?:\+ptx)?",
        text,
    ):
        capability = int(found[1] or found[3]), int(found[2] or found[4])
        if limits(capability) is None and capability < max(known_limits()):
            raise WillrunError(f"no GPU has compute capability {capability[0]}.{capability[1]}")
        if text[0].isdigit() and capability not in known_limits() and capability[0] <= max(known_limits())[0]:
            raise WillrunError(f"no known GPU has compute capability {text}; for a CUDA version, use --cuda {text}")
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


def gpu_by_generation(name: list[str]) -> Gpu | None:
    """The GPU that stands for a whole generation, if that is all these words name."""
    generations = _generations(name)
    if len(generations) != 1 or set(name) - FILLER - {*generations, "lovelace", "vera", "architecture"}:
        return None
    known = known_limits()
    members = [found for found in _of_generation(tuple(known), generations[0]) if not known[found].tegra]
    with_chips = [found for found in members if known[found].chips]
    return Gpu(name=generations[0].title(), capabilities=tuple(with_chips or members))


def is_well_known_model(name: list[str]) -> bool:
    """Whether these words name a card even among others, where a number alone is too often something else."""
    return re.fullmatch(r"(?:[gr]tx)?(?:[1-5]0|16)[5-9]0(?:ti|super)*", key_of(name)) is not None


def _product_within(name: list[str]) -> Gpu | None:
    """The longest run of words that names a product, as in a line of lspci or a board maker's name for a card."""
    vendors = vendors_of(name)
    runs = [name[at : at + size] for size in range(_MAX_WORDS, 0, -1) for at in range(len(name) - size + 1)]
    runs.sort(key=lambda run: -len(key_of(run)))
    gpu = next(filter(None, (product_named(run, short=False, vendors=vendors) for run in runs)), None)
    models = filter(is_well_known_model, runs)
    gpu = gpu or next(filter(None, (product_named(run, vendors=vendors) for run in models)), None)
    if gpu and gpu.vendor == "amd":
        return gpu
    if "nvidia" in vendors:
        for word in name:
            if capability := capability_of_chip(word):
                return replace(gpu or Gpu(name=word.upper()), capabilities=(capability,))
    if gpu and (generations := _generations(name)):
        agreeing = _of_generation(gpu.capabilities, generations[0])
        return replace(gpu, capabilities=agreeing) if agreeing else None
    return gpu


def _suggestions(name: list[str]) -> str:
    from difflib import get_close_matches

    vendors = vendors_of(name)
    rows = read_table("gpu_names.tsv")
    known = {label.replace("~", ":").split(":")[1]: shown for label, *_, shown in rows if label.startswith(vendors)}
    close = dict.fromkeys(known[key] for key in get_close_matches(key_of(name), known, cutoff=0.7))
    return f" (did you mean {' or '.join(close)}?)" if close else ""
