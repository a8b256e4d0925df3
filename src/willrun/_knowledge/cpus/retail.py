"""Turns a retail name, typed or printed by `lscpu`, into a row of the numbering rules."""

import re

from willrun._knowledge.cpus.tables import Family, families
from willrun._model.errors import WillrunError

_NOISE = (
    r"\((r|tm)\)|[®™]|[\d.]+ ?[gm]hz|@ ?\d\.\d+(?![\d.]| ?[gm]hz)"
    # The graphics that AMD's brand strings end with.
    r"|(\bwith\b|\bw/)? ?(\b(amd )?radeon\b|\br\d,)"
    r"( ?(\((r|tm)\)|[,+-]"
    r"|(hd|rx|vega|graphics|gfx|mobile|mobi|series|compute|cores|gpu|r\d[a-z]?|\d{1,4}[a-z]{0,2})\b))*"
    r"|\bwith (intel )?(uhd|hd|iris( xe)?|integrated) graphics"
    r"|\b(\d+-|(dual|triple|quad|six|eight|twelve|sixteen)[- ])cores?\b|\b\d+(st|nd|rd|th) gen(eration)?\b"
    r"|\b(intel|amd|genuine|cpu|apu|soc|processor|pro|mobile|emb|(black|extreme|creator) edition|desktop kit)\b"
)


def _normalize(text: str) -> str:
    name = " ".join(re.findall(r"[a-z0-9+]+", re.sub(_NOISE, " ", text.lower())))
    name = re.sub(r"(?<=\w{4})(v\d)$", r" \1", name)
    name = re.sub(r"\b(i[3579]|ryzen|fx|epyc|e[357](?=\d{4}))(?=\d)", r"\1 ", name)
    name = re.sub(r"^(?=(bronze|silver|gold|platinum) \d)", "xeon ", name)
    name = re.sub(r"^r([3579]) ", r"ryzen \1 ", name)
    name = re.sub(r"^coret(m)? ", "core ", name)  # What some firmware makes of the trademark sign.
    # First-generation brand strings put the letter first: "i7 CPU M 620" is the i7-620M.
    return re.sub(r"\b(i[357]) ([a-z]) (\d{3})$", r"\1 \3\2", name)


def _rule(family: Family, model: str) -> str | None:
    return next((recipe for pattern, recipe in family.rules if re.fullmatch(pattern, model)), None)


def retail_recipe(text: str) -> str | None:
    """The generation and feature changes for a retail name; `None` if it belongs to no known family."""
    name = _normalize(text)
    for family in families():
        if found := re.match(family.pattern, name):
            model = name[found.end() :].strip()
            if recipe := _rule(family, model):
                return recipe
            if re.search(r"\d\d", model):
                raise WillrunError(
                    f"unknown CPU model {text!r}: write it like {family.example!r}, or name its generation or level, "
                    "like 'haswell' or 'x86-64-v2'"
                )
            raise WillrunError(
                f"{text!r} covers CPUs with different instruction sets: add the model number, as in {family.example!r}"
            )
    bare = (_rule(family, name) for family in families() if name and re.fullmatch(family.bare_models, name))
    return next(filter(None, bare), None)
