"""Derive the tables of GPU ids and names from pci.ids: `python scripts/gpu_table.py /usr/share/misc/pci.ids`."""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from willrun._knowledge.gpus.limits import known_limits
from willrun._knowledge.gpus.pci import FIRST_BLOCK
from willrun._knowledge.gpus.spelling import BRANDS, key_of, without_series, words
from willrun._knowledge.gpus.tables import capability_of_chip, pair, rows, table_path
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
NOT_A_GPU = re.compile(r"audio|controller|switch|bridge|\bhost\b|\bport\b|usb|smbus|\bIDE\b|co-?processor", re.I)
PRODUCT = re.compile(r"(GeForce|Quadro|Tesla|GRID|NVS|TITAN|RTX|CMP|ION|HGX|Jetson|P10\d|(G[BH]|[ABHLT])\d)", re.I)
NEVER_SOLD = re.compile(r"Engineering|USM|vGPU|SKU|FAKE|GH100|-PG|Stella|IceCube|Provider|TITAN Ada|DGX1|GH3|-core")
# Old chips that report the name of a later card. The id keeps its chip, but the name must not gain it.
RELABELLED = {"0633", "064e", "065d", "06ed", "06ee", "0fc5", "11c7"}
DETAIL = re.compile(
    r"[ -](\d+ ?GB?|Mobile|Max-?Q|Laptop GPU|Embedded GPU|OEM|Rev\. \w|PCIe|SXM\d?|Generation|Mac Edition|AC"
    r"|Workstation Edition)\b|^HGX "
)


class Entry(NamedTuple):
    target: str
    datacenter: str
    name: str


def devices(text: str, vendor: str) -> list[tuple[str, str]]:
    section = re.search(rf"^{vendor}  .*\n((?:[\t#].*\n)*)", text, re.M)
    if not section:
        raise SystemExit(f"no vendor {vendor}: this is not a pci.ids file")
    return re.findall(r"^\t([0-9a-f]{4})  (.*)", section[1], re.M)


def datacenter(name: str, target: str) -> str:
    """Forward compatibility is for data-centre cards, and for some professional RTX cards and Jetsons."""
    if not target[0].isdigit() or re.search("GB10|Spark", name) or known_limits()[pair(target.split(",")[0])].tegra:
        return "."
    if re.match(r"Tesla|GRID|HGX|T4G|(G[BH]|AX?|[BHL])\d", name) or "Server" in name:
        return "yes"
    return "no" if re.match(r"GeForce|TITAN|Quadro(?! RTX)|NVS|ION|CMP|P10|T\d", name, re.I) else "."


def nvidia_devices(text: str) -> Iterator[tuple[str, Entry]]:
    """GPUs, and with the target `-` the other devices whose ids lie among those of recent GPUs."""
    for device, description in devices(text, "10de"):
        chip = description.split()[0]
        capability = capability_of_chip(chip)
        product = re.search(r"\[(.*)\]", description)
        name = product[1].replace("Geforce", "GeForce") if product else description
        recent = int(device, 16) >= FIRST_BLOCK
        if NOT_A_GPU.search(description) or not (capability or (recent and re.match(r"[A-Z]{2}\d{3}", chip))):
            if recent and not re.match(r"GB\d-", chip):
                yield device, Entry("-", ".", ".")
        else:
            target = dotted(capability) if capability else "."
            yield device, Entry(target, datacenter(name, target), name)


def amd_devices(text: str) -> Iterator[tuple[str, Entry]]:
    for device, description in devices(text, "1002"):
        target = next((gfx for chip, gfx in AMD_CHIPS.items() if re.match(chip, description)), None)
        if target and not NOT_A_GPU.search(description):
            product = re.search(r"\[(.*)\]", description)
            yield device, Entry(target, ".", product[1] if product else description)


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
    targets = {target for entry in entries for target in entry.target.split(",")}
    kinds = {entry.datacenter for entry in entries}
    name = min((entry.name for entry in entries), key=lambda name: (name.split()[0].lower() not in BRANDS, len(name)))
    ordered = sorted(targets, key=lambda target: (len(target), target))
    return Entry(",".join(ordered), kinds.pop() if len(kinds) == 1 else ".", name)


def names(nvidia: dict[str, Entry]) -> dict[str, Entry]:
    """Keys are `nvidia:gtx1080`, and `nvidia~1080` for short forms."""
    full: dict[str, list[Entry]] = defaultdict(list)
    for device, entry in nvidia.items():
        if entry.target[0].isdigit() and device not in RELABELLED and not capability_of_chip(entry.name):
            for name in products(entry.name):
                full[f"nvidia:{key_of(words(name))}"].append(entry._replace(name=name))
    for target, listed in rows("extra_names"):
        vendor = "amd" if target.startswith("gfx") else "nvidia"
        for spellings in (group.split(" = ") for group in listed.split(", ")):
            for name in spellings:
                full[f"{vendor}:{key_of(words(name))}"] = [
                    Entry(target, datacenter(spellings[0], target), spellings[0])
                ]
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
    version = re.search(r"Version: (\S+)", text)
    credit = (
        f"# Generated by scripts/gpu_table.py from pci.ids {version[1] if version else '(undated)'}; do not edit.\n"
        "# pci.ids is by Martin Mares, Albert Pool and the volunteers of the PCI ID Project (pci-ids.ucw.cz),\n"
        "# and is used under the 3-clause BSD licence.\n"
    )
    nvidia = dict(nvidia_devices(text))
    ids = {f"10de:{device}": entry for device, entry in nvidia.items()}
    ids |= {f"1002:{device}": entry for device, entry in amd_devices(text)}
    headings = {
        "ids": "# id  CC or gfx target (- if not a GPU)  data centre  name\n",
        "names": "# Also holds gpu_extra_names.txt.\n# vendor:key or vendor~short key  targets  data centre  name\n",
    }
    return {
        table: credit + headings[table] + "".join("  ".join((key, *entry)) + "\n" for key, entry in entries.items())
        for table, entries in (("ids", ids), ("names", names(nvidia)))
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pci_ids", type=Path)
    for table, text in tables(parser.parse_args().pci_ids.read_text(encoding="utf-8")).items():
        Path(table_path(table)).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
