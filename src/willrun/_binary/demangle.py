"""Turns mangled symbols back into the names that programmers wrote."""

import re

_MAX_SYMBOL, _MAX_SHOWN_WHOLE = 4096, 60
_MAX_EXPANSION = 1 << 19
_SPECIAL = re.compile(r"\{(vtable|vtt)\((.*)\)\}")
_CLONE = re.compile(r" \[clone [^]]*\]|(?:\.(?:cold|constprop|isra|llvm|localalias|lto_priv|part)(?:\.\d+)?)+\Z")
"""What a compiler adds to the name of a function that it has copied or split, in C++ and in C."""


def demangle(symbol: str) -> str:
    """C++ and Rust names spelled as binutils spells them; any other name unchanged."""
    if not symbol.startswith(("_Z", "__Z", "_R", "?")) or len(symbol) > _MAX_SYMBOL or not symbol.isascii():
        return symbol
    # The library bounds the expansion of every scheme but Microsoft's, where a digit can repeat an earlier part.
    # Each three of them can triple the name.
    if symbol[0] == "?" and len(symbol) * 3 ** (sum(map(str.isdigit, symbol)) // 3) > _MAX_EXPANSION:
        return symbol
    from multi_demangle import demangle_symbol

    text = str(demangle_symbol(symbol))
    special = _SPECIAL.fullmatch(text)
    return f"{special[1].replace('vtt', 'VTT')} for {special[2]}" if special else text


def function_name(symbol: str) -> str:
    """The qualified name alone. With its types, a template's name can fill a screen."""
    text = _CLONE.sub("", demangle(symbol))
    if len(text) <= _MAX_SHOWN_WHOLE:
        return text
    kept, depth = [], 0
    for character in text.replace("(anonymous namespace)::", "").replace("operator()", "operator_call"):
        if character in "<(":
            depth += 1
        elif not depth:
            kept.append(character)
        elif character in ">)":
            depth -= 1
    words = "".join(kept).replace("operator_call", "operator()").split()
    name = next((word for word in reversed(words) if "::" in word), words[-1] if words else text)
    return re.sub(r":{3,}", "::", name).strip(":") or text  # Rust puts `::` before a generic's arguments.
