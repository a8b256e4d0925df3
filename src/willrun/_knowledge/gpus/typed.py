"""GPUs as someone types them for `--gpu`. Each word must name a GPU or be known to say nothing, so none is dropped."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from willrun._knowledge.gpus.intel import intel_gpu_named
from willrun._knowledge.gpus.limits import capability_of_chip
from willrun._knowledge.gpus.names import (
    BRANDS,
    FILLER,
    MAX_NAME_LENGTH,
    future_product,
    gpu_by_generation,
    gpu_by_number,
    is_well_known_model,
    lookup_gpu,
    product_named,
    vendors_of,
    words,
)
from willrun._model.errors import WillrunError
from willrun._model.gpu import Gpu

# Board makers and their product lines, and words of vendors' own names. From general knowledge, 2026-12.
_DECORATION = frozenset(
    """
    asus msi evga gigabyte aorus zotac pny palit gainward galax kfa2 inno3d colorful sapphire powercolor xfx asrock
    yeston leadtek dell hp lenovo founders fe rog strix tuf dual phoenix proart prime turbo gaming trio ventus suprim
    armor aero mech eagle windforce vision master elite ftw ftw2 ftw3 icx acx d5 d6 d6x fan fans triple single oam aic
    plus xs expert shadow inspire solid holo vulcan igame battle ax ex sg cerberus expedition ko evo liquid waterforce
    hybrid xtreme extreme stealth xc xc3 sc ultra amp trinity twin edge gamerock jetstream verto xlr8 nitro pulse red
    devil dragon hellhound speedster merc swft challenger taichi phantom oc x z 2x 3x white black mini itx lp blower
    tensor core accelerator lovelace architecture nvgpu shared mig ls vram memory of a an the my
    """.split()  # noqa: SIM905
)
_LISTING = re.compile(
    r"""(?x)
    \(uuid:[^)]*\) | ^gpu\ ?\d+:                                       # nvidia-smi -L
    | ^\|\ \d+\ (?=[^|]+\ o(?:n|ff)\ \|) | \ o(?:n|ff)\ \|\ [0-9a-f]+:.*   # a row of its table
    | ^(?:[0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.\d | \[03\d\d\]        # lspci
    | (?:vga\ compatible|3d|display)\ controller | advanced\ micro\ devices,?\ inc\.?
    | \(rev\ \w\w\) | \(prog-if[^)]*\) | (?<![\w.])\d+(?:\.\d+)?\ ?[mg]i?b\b
    | \b\dg\.\d+gb\b | (?<=\w-)\d{1,2}[abcq]$                           # MIG and vGPU profiles
    | (?<![\w.])\d{1,2}\ ?[x\N{MULTIPLICATION SIGN}](?=\ ?\w{2})        # how many there are
    | (?<=\w)(?:\ [x\N{MULTIPLICATION SIGN}]\ ?|:)\d{1,2}\b
    """
)
_NUMBERED = re.compile(
    r"\b(?:sm|compute)[_ -]?\d{2,3}[af]?\b|\bgfx\w+(?::(?:xnack|sramecc)[+-]){0,2}"
    r"|\b(?:0x|ven_)?(?:10de|1002)(?::|&dev_)(?:0x)?[0-9a-f]{4}\b"
    r"|(?:\b(?:sm|cc|compute|capability)[_ :-]*){0,2}(?<![\d.])\d{1,2}\.\d[af]?(?:\+ptx)?(?![\w.])"
)
_SEPARATOR = re.compile(r"[,;/&|\[\]]|\+(?= ?\w)|\b(?:and|or|vs)\b")


class _Mention(NamedTuple):
    """A GPU that part of a text names."""

    gpu: Gpu
    is_product: bool
    """False for a chip, a generation or a number, which may describe the product beside it."""


def gpus_named(text: str) -> tuple[Gpu, ...]:
    """Every GPU that a text names. Raises WillrunError if some of it is not understood."""
    text = " ".join(text.split())
    if intel := intel_gpu_named(text):
        return (intel,)
    if len(text) > MAX_NAME_LENGTH or _is_one_name(text):
        return (lookup_gpu(text),)
    mentions = list(_mentions(text))
    if sum(mention.is_product for mention in mentions) <= 1:
        with suppress(WillrunError):
            one = lookup_gpu(text)
            if all(_describes(mention.gpu, one) for mention in mentions):
                return (one,)
    return tuple(mention.gpu for mention in mentions) or (lookup_gpu(text),)


def _is_one_name(text: str) -> bool:
    if re.search(r"\d[.,;/] ?\d", text):  # A key has no punctuation, so 1.20 would be a GT 120.
        return False
    return bool(product_named(words(text)) or future_product(words(text), text))


def _describes(mention: Gpu, gpu: Gpu) -> bool:
    return (mention.vendor, mention.gfx) == (gpu.vendor, gpu.gfx) and set(gpu.capabilities) <= set(mention.capabilities)


def _mentions(text: str) -> Iterator[_Mention]:
    rest = _LISTING.sub(" ", text.lower())
    for number in _NUMBERED.findall(rest):
        yield _Mention(gpu_by_number(number) or lookup_gpu(number), is_product=False)
    rest = _NUMBERED.sub(",", rest)
    if dotted := re.search(r"\S*\d\.\d\S*", rest):
        raise _not_understood(text, dotted[0])
    if "corporation" in rest or "[amd/ati]" in rest:
        # lspci gives AMD's code name for the chip, and then in brackets all the products that share the one id.
        rest = re.sub(r"/[^][]*(?=\])", "", re.sub(r"\[amd/ati\][^[]*(?=\[)", "amd ", rest))
    for part in _SEPARATOR.split(rest):
        yield from _mentions_in(words(part), text)


def _mentions_in(name: list[str], text: str) -> Iterator[_Mention]:
    """Read from the left, each time taking the most words that name a product."""
    vendors = vendors_of(name) if len(vendors_of(name)) < 2 else vendors_of(words(text))
    while name:
        for length in range(len(name), 0, -1):
            run = name[:length]
            # A number without its series must stand alone, and one of three digits may be a driver's.
            short = is_well_known_model(run) or (run == name and not re.fullmatch(r"\d{,3}", run[0]))
            if gpu := product_named(run, short=short, vendors=vendors) or future_product(run, " ".join(run).upper()):
                yield _Mention(gpu, is_product=True)
                break
        else:
            yield from _other_word(name[0], text)
        name = name[length:]


def _other_word(word: str, text: str) -> Iterator[_Mention]:
    if capability := capability_of_chip(word):
        yield _Mention(Gpu(name=word.upper(), capabilities=(capability,)), is_product=False)
    elif generation := gpu_by_generation([word]):
        yield _Mention(generation, is_product=False)
    elif word not in FILLER | BRANDS | _DECORATION:
        raise _not_understood(text, word)


def _not_understood(text: str, word: str) -> WillrunError:
    try:
        known = lookup_gpu(text).name
    except WillrunError as unknown:
        return unknown
    advice = f"if you mean the {known}, give only that" if known else "give only names or targets such as sm_86"
    return WillrunError(f"{word!r} in the GPU {text!r} is not understood: {advice}")
