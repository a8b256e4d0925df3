"""Derive the tables of GPU ids and names from pci.ids: `python scripts/gpu_table.py /usr/share/misc/pci.ids`."""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from willrun._knowledge.gpus.limits import capability_of_chip, known_limits
from willrun._knowledge.gpus.names import BRANDS, key_of, without_series, words
from willrun._knowledge.gpus.pci import FIRST_BLOCK, NOT_A_GPU
from willrun._knowledge.tables import DATA_FOLDER, EMPTY_CELL, major_minor, read_table, split_list
from willrun._model.versions import dotted

# Patterns for the start of AMD's entries; the first that matches wins.
AMD_CHIPS = {
    r"Fiji|Ellesmere|Baffin|Lexa|Polaris ?[12][02]": "gfx803",
    r"Vega 10": "gfx900",
    r"Vega 12": "gfx904",
    r"Vega 20": "gfx906",
    r"Arcturus": "gfx908",
    r"Aldebaran": "gfx90a",
    r"Renoir|Cezanne|Lucienne|Barcelo": "gfx90c",
    r"Aqua Vanjaram \[Instinct MI35": "gfx950",
    r"Aqua Vanjaram": "gfx942",
    r"Navi 10": "gfx1010",
    r"Navi 12": "gfx1011",
    r"Navi 14": "gfx1012",
    r"Navi 21": "gfx1030",
    r"Navi 22": "gfx1031",
    r"Navi 23": "gfx1032",
    r"VanGogh": "gfx1033",
    r"Navi 24": "gfx1034",
    r"Rembrandt": "gfx1035",
    r"Raphael|Granite Ridge": "gfx1036",
    r"Navi 31": "gfx1100",
    r"Navi 32": "gfx1101",
    r"Navi 33": "gfx1102",
    r"Phoenix|HawkPoint": "gfx1103",
    r"Strix Halo": "gfx1151",
    r"Strix \[": "gfx1150",
    r"Krackan \[": "gfx1152",
    r"Navi 44": "gfx1200",
    r"Navi 48": "gfx1201",
}
OTHER_DEVICE = re.compile(r"audio|controller|switch|bridge|\bhost\b|\bport\b|usb|smbus|\bIDE\b|co-?processor", re.I)
PRODUCT = re.compile(r"(GeForce|Quadro|Tesla|GRID|NVS|TITAN|RTX|CMP|ION|HGX|Jetson|P10\d|(G[BH]|[ABHLT])\d)", re.I)
NEVER_SOLD = re.compile(r"Engineering|USM|vGPU|SKU|FAKE|GH100|-PG|Stella|IceCube|Provider|TITAN Ada|DGX1|GH3|-core")
# Old chips that report the name of a later card. The id keeps its chip, but the name must not gain it.
RELABELLED = {"0633", "064e", "065d", "06ed", "06ee", "0fc5", "11c7"}
DETAIL = re.compile(
    r"[ -](\d+ ?GB?|Mobile|Max-?Q|Laptop GPU|Embedded GPU|OEM|Rev\. \w|PCIe|SXM\d?|Generation|Mac Edition|AC"
    r"|Workstation Edition)\b|^HGX "
)


class Entry(NamedTuple):
    """The cells of a row, after its key."""

    target: str
    datacenter: str
    name: str


def devices(text: str, vendor: str) -> list[tuple[str, str]]:
    """The id and description of each of a vendor's devices in pci.ids."""
    section = re.search(rf"^{vendor}  .*\n((?:[\t#].*\n)*)", text, re.M)
    if not section:
        raise SystemExit(f"no vendor {vendor}: this is not a pci.ids file")
    return re.findall(r"^\t([0-9a-f]{4})  (.*)", section[1], re.M)


def datacenter(name: str, target: str) -> str:
    """Whether a card has forward compatibility. It is left open for Jetsons and professional RTX cards: some do."""
    is_discrete = target[0].isdigit() and not known_limits()[major_minor(split_list(target)[0])].tegra
    if not is_discrete or re.search("GB10|Spark", name):
        return EMPTY_CELL
    if re.match(r"Tesla|GRID|HGX|T4G|(G[BH]|AX?|[BHL])\d", name) or "Server" in name:
        return "yes"
    return "no" if re.match(r"GeForce|TITAN|Quadro(?! RTX)|NVS|ION|CMP|P10|T\d", name, re.I) else EMPTY_CELL


def nvidia_devices(text: str) -> Iterator[tuple[str, Entry]]:
    """GPUs, and with the target `-` the other devices whose ids lie among those of recent GPUs."""
    for device, description in devices(text, "10de"):
        chip = description.split()[0]
        capability = capability_of_chip(chip)
        product = re.search(r"\[(.*)\]", description)
        name = product[1].replace("Geforce", "GeForce") if product else description
        recent = int(device, 16) >= FIRST_BLOCK
        if OTHER_DEVICE.search(description) or not (capability or (recent and re.match(r"[A-Z]{2}\d{3}", chip))):
            if recent and not re.match(r"GB\d-", chip):
                yield device, Entry(NOT_A_GPU, EMPTY_CELL, EMPTY_CELL)
        else:
            target = dotted(capability) if capability else EMPTY_CELL
            yield device, Entry(target, datacenter(name, target), name)


def amd_devices(text: str) -> Iterator[tuple[str, Entry]]:
    """The GPUs whose chips are in `AMD_CHIPS`."""
    for device, description in devices(text, "1002"):
        target = next((gfx for chip, gfx in AMD_CHIPS.items() if re.match(chip, description)), None)
        if target and not OTHER_DEVICE.search(description):
            product = re.search(r"\[(.*)\]", description)
            yield device, Entry(target, EMPTY_CELL, product[1] if product else description)


def products(name: str) -> Iterator[str]:
    """Spell out `GeForce GT 620M/630M` and `Tesla C2050 / C2070`."""
    brand = name.split()[0] if name.split()[0].lower() in BRANDS else ""
    series = ""
    for part in map(str.strip, name.split("/")):
        if part[0].isdigit():
            part = f"{series} {part}"
        elif part.split()[0].lower() not in BRANDS and not re.match("ION|nForce|DRIVE", part):
            part = f"{brand} {part}".strip()
        series = re.sub(r" ?\S*\d.*", "", part)
        if PRODUCT.match(part) and not NEVER_SOLD.search(part) and re.search(r"\d|titan|^ion", key_of(words(part))):
            yield DETAIL.sub("", part)


def merged(entries: list[Entry]) -> Entry:
    """One entry for all the products that share a name."""
    targets = {target for entry in entries for target in entry.target.split(",")}
    kinds = {entry.datacenter for entry in entries}
    name = min((entry.name for entry in entries), key=lambda name: (name.split()[0].lower() not in BRANDS, len(name)))
    ordered = sorted(targets, key=lambda target: (len(target), target))
    return Entry(",".join(ordered), kinds.pop() if len(kinds) == 1 else EMPTY_CELL, name)


def names(nvidia: dict[str, Entry]) -> dict[str, Entry]:
    """The table of names. Keys are `nvidia:gtx1080`, and `nvidia~1080` for short forms."""
    full: dict[str, list[Entry]] = defaultdict(list)
    for device, entry in nvidia.items():
        if entry.target[0].isdigit() and device not in RELABELLED and not capability_of_chip(entry.name):
            for name in products(entry.name):
                full[f"nvidia:{key_of(words(name))}"].append(entry._replace(name=name))
    for target, listed, aliases in read_table("gpu_extra_names.tsv"):
        vendor = "amd" if target.startswith("gfx") else "nvidia"
        shown = {name: name for name in split_list(listed)} | dict.fromkeys(split_list(aliases), split_list(listed)[0])
        for spelling, name in shown.items():
            full[f"{vendor}:{key_of(words(spelling))}"] = [Entry(target, datacenter(name, target), name)]
    short: dict[str, list[Entry]] = defaultdict(list)
    for label, entries in full.items():
        vendor, key = label.split(":")
        bare = without_series(key)
        # Only an RTX can go without its "Ada": the A6000 is an Ampere card.
        no_ada = key.removesuffix("ada") if key.startswith("rtx") else key
        for form in {bare, re.sub(r"^(ai)?pro(?=[a-z])", "", bare), no_ada} - {key}:
            short[f"{vendor}~{form}"] += entries
    return {key: merged(entries) for key, entries in sorted((full | short).items())}


def tables(text: str) -> dict[str, str]:
    """The text of each generated table, by its file's name."""
    version = re.search(r"Version: (\S+)", text)
    credit = (
        "# Generated by scripts/gpu_table.py; do not edit.\n"
        f"# Source: pci.ids {version[1] if version else '(undated)'}, by Martin Mares, Albert Pool and the volunteers "
        "of the PCI ID Project\n# (pci-ids.ucw.cz), used under the 3-clause BSD licence.\n"
    )
    nvidia = dict(nvidia_devices(text))
    ids = {f"10de:{device}": entry for device, entry in nvidia.items()}
    ids |= {f"1002:{device}": entry for device, entry in amd_devices(text)}
    return {
        "gpu_ids.tsv": credit + tab_separated("id", ids),
        "gpu_names.tsv": credit + "# Also holds gpu_extra_names.tsv.\n" + tab_separated("key", names(nvidia)),
    }


def tab_separated(first_column: str, entries: dict[str, Entry]) -> str:
    """A header and a row for each entry."""
    rows = [(first_column, "targets", "datacenter", "name"), *((key, *entry) for key, entry in entries.items())]
    return "".join("\t".join(row) + "\n" for row in rows)


def main() -> None:
    """Write both tables into the source tree."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pci_ids", type=Path)
    for table, text in tables(parser.parse_args().pci_ids.read_text(encoding="utf-8")).items():
        Path(DATA_FOLDER, table).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
