"""Reduces the many spellings of a GPU's name to one key. The table of names is generated with the same rules."""

import re

BRANDS = frozenset({"geforce", "quadro", "tesla", "grid", "radeon", "instinct", "jetson"})
NVIDIA_WORDS = frozenset({"nvidia", "geforce", "quadro", "tesla", "gtx", "rtx", "gt", "gts", "titan", "jetson"})
AMD_WORDS = frozenset({"amd", "ati", "radeon", "instinct", "rx"})

# Words that never tell one chip from another.
_FILLER = (
    "nvidia amd ati corporation gpu gpus graphics card laptop notebook mobile embedded maxq with design edition "
    "generation workstation blackwell oem mac refresh green lhr lite hash rate pcie fhhl dgxs nvl nvl16 cnx ac hgx sff "
    "series"
)
FILLER = frozenset(_FILLER.split())
_DETAIL = r"\((?:r|tm)\)|\b(?:[0-9]{1,3} ?gi?b|[0-9]{1,2}g|max.q|rev\.? ?\w|v[23]|sxm[0-9]?|(?:hbm|g?ddr)[0-9][ex]?)\b"
_JOINED = r"\b(nvidia|geforce|quadro|tesla|radeon|gtx|rtx|rx|gts?(?=[0-9]{2}0))(?=\w)|(?<=[0-9])(ti|super|xtx?|ada)"


def words(text: str) -> list[str]:
    """Lower-case words, without memory sizes and form factors: `RTX3090Ti-24GB` gives rtx, 3090, ti."""
    text = re.sub(_DETAIL, " ", text.lower().replace("_", " "))
    for _ in range(2):  # A brand and a series can both be joined on.
        text = re.sub(_JOINED, r" \g<0> ", text)
    return re.findall(r"[a-z0-9]+", text)


def key_of(name: list[str]) -> str:
    """A brand stays only before a bare number, since the Quadro 410 is no GeForce 410."""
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
