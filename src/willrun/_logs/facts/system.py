"""The operating system, its C library and the Python that ran."""

import re
from collections.abc import Iterator
from dataclasses import replace

from willrun._knowledge.reports import code_names, glibc_of
from willrun._logs.facts.reading import HINT, PROSE, TOOL, FactReader, LogClaim, best
from willrun._model.machine import System
from willrun._model.versions import numbers

_DISTRIBUTIONS = {
    "ubuntu": "ubuntu", "debian": "debian", "raspbian": "debian", "centos": "centos", "rhel": "rhel", "red hat": "rhel",
    "redhat": "rhel", "rocky": "rocky", "almalinux": "almalinux", "fedora": "fedora", "amazon linux": "amzn",
    "linux mint": "linuxmint", "alpine": "alpine", "arch linux": "arch", "manjaro": "manjaro", "opensuse": "opensuse",
    "pop!_os": "pop", "pop os": "pop", "nixos": "nixos", "gentoo": "gentoo",
}  # fmt: skip
KEYWORDS = (
    *_DISTRIBUTIONS, "macos", "mac os", "darwin", "windows 1", "windows 7", "win32", "wsl", "microsoft-standard",
    "glibc", "gnu libc", "ld-musl", "python 2", "python 3", "python version", "site-packages", "dist-packages",
)  # fmt: skip

# What the failing program itself printed, most telling first. Source paths of the machine that built it are left out.
_TRACES = {
    "windows": (".dll", "dll load", "winerror", ".pyd", "\\site-packages", "c:\\", "on win32", ".exe", "0xc00000"),
    "macos": (".dylib", "-darwin.so", "dyld", "/opt/homebrew", "/library/frameworks", "on darwin", "instruction: 4",
              '"/users/', " /users/", "(/users/", "mach-o", "image not found"),
    "linux": ("-linux-gnu", ".so.", "shared object", "/home/", "dist-packages", "on linux", "core dumped", "/usr/lib",
              "/usr/local/cuda", "glibc", "gnu/linux"),
}  # fmt: skip
_NOT_THE_SYSTEM = ("gcc", "g++", "clang version", "ldd (", "linux version", "cc (", "compiler", "built with")


def read_system(reader: FactReader) -> System:
    """The operating system and C library that the failing program ran on."""
    named = [*_distributions(reader), *_others(reader)]
    traced = {name: sum(map(reader.has, words)) for name, words in _TRACES.items()}
    likeliest = max(traced, key=lambda name: traced[name])
    # On WSL or in a container the writer names the host too, but the program's own paths tell what it ran on.
    os = "linux" if is_wsl(reader) else None
    if os is None and traced[likeliest]:
        first = best(named)
        os = first.value.os if first and 2 * traced[first.value.os or "linux"] >= traced[likeliest] else likeliest
    chosen = best(claim for claim in named if os in (None, claim.value.os))
    system = chosen.value if chosen else System(os=os)
    if chosen and not system.version:
        fuller = (claim for claim in named if claim.value.version and claim.value.os == system.os)
        chosen = best(claim for claim in fuller if system.distribution in (None, claim.value.distribution)) or chosen
        system = chosen.value
    if chosen:
        reader.sources["os"] = chosen.line
    return _with_libc(reader, system) if system.os == "linux" else system


def is_wsl(reader: FactReader) -> bool:
    """Whether the log comes from Windows Subsystem for Linux."""
    return reader.has("microsoft-standard", "/usr/lib/wsl") or any(reader.said(r"(?i)\bwsl ?2?\b", "wsl"))


def _with_libc(reader: FactReader, system: System) -> System:
    printed = reader.printed(
        r"Libc version *: glibc-(2\.\d+)|ldd \([^()]{0,80}\) (2\.\d+)|GNU C Library .{0,80}version (2\.\d+)",
        *("libc version", "ldd (", "gnu c library"),
    )
    said = reader.said(r"(?i)(?<![\w-])glibc(?: version)?(?: is|:)? (2\.\d+)(?!\d|\W{0,2} not found)", "glibc")
    # Before 3.8, Python's platform string gives the version that the interpreter was linked against.
    platform = reader.printed(r"-with-glibc(2\.(?:[2-9]\d|1[1-9]))", "-with-glibc", rank=HINT)
    version = reader.choose("glibc", printed, said, platform)
    if version is None and (system.distribution == "alpine" or reader.has("ld-musl")):
        return replace(system, libc="musl")
    # The release that the writer names may be the host's, around a container.
    if version is None and system.distribution and system.version and not _is_of_host(reader):
        version = glibc_of(system.distribution, system.version)
        if version:
            reader.sources["glibc"] = reader.sources["os"]
    return replace(system, libc="glibc", libc_version=version) if version else system


def _is_of_host(reader: FactReader) -> bool:
    return bool(re.search(r"(?i)\bhost\b", reader.sources["os"].text))


def _rank(reader: FactReader, index: int, match: re.Match[str]) -> float | None:
    text = reader.text(index)
    before = text[max(0, match.start() - 60) : match.start()].lower()
    if before.endswith("(") and any(word in before for word in _NOT_THE_SYSTEM):
        return None
    if text.startswith(("OS: ", "PRETTY_NAME=", "Description:", "DISTRIB_DESCRIPTION=")):
        return TOOL
    # A build's own minimum, a user's name in a prompt or a path, and the tag of a wheel say nothing.
    if before.endswith(("built for ", "/", "\\", "@", "_")) or text[match.end() :].startswith(("@", "/", "_")):
        return None
    return PROSE if reader.is_stated(index, *match.span()) else None


def _distributions(reader: FactReader) -> Iterator[LogClaim[System]]:
    pattern = (
        rf"(?i)\b[kxl]?({'|'.join(_DISTRIBUTIONS)})(?: "
        rf"(?:gnu/linux|enterprise|linux|server|stream|release|lts|version))"
        r"{0,4}[ :-]{0,2}(?:(\d{1,2}(?:\.\d{1,2})?|2023)(?!\d|[- ]?bit))?"
    )
    for index, match in reader.matches(pattern, *_DISTRIBUTIONS):
        if (rank := _rank(reader, index, match)) is not None:
            name, version = _DISTRIBUTIONS[match[1].lower()], match[2]
            if name == "ubuntu" and version and "." not in version:
                version += ".04"
            yield reader.claim(System(os="linux", distribution=name, version=version), index, rank)
    for code, (name, version) in code_names().items():
        # Most code names are ordinary words too.
        if not reader.has(code) or not (reader.has(name, "mac", "os x", f"-{code}") or code in ("xenial", "jammy")):
            continue
        for index, match in reader.matches(rf"(?i)(?<!high )\b{code}\b(?! loss)", code):
            if (rank := _rank(reader, index, match)) is not None:
                os = "macos" if name == "macos" else "linux"
                system = System(os=os, distribution=name if os == "linux" else None, version=version)
                yield reader.claim(system, index, rank + 0.25)


def _others(reader: FactReader) -> Iterator[LogClaim[System]]:
    for os, pattern, words in (
        (
            "macos",
            r"(?i)\b(?:mac ?os(?: ?x)?|os ?x)\b(?: version)?(?: [a-z]{3,9}){0,2}?"
            r"[ :-]{1,2}((?:1\d|2\d)(?:\.\d+){0,2})\b"
            r"|\b(?:mac ?os|os ?x|macbook|imac|(?:a|my|on|m\d|intel) mac)\b(?! addr)",
            ("mac", "osx", "os x"),
        ),
        (
            "windows",
            r"(?i)\bwin(?:dows)?[ -]?(1[01]|7|8\.1|8)\b|(?-i:\bWindows\b)|\bon windows\b",
            ("windows", "win1", "win 1", "win7"),
        ),
        ("linux", r"(?i)(?<!-)\blinux\b(?!-)", ("linux",)),
    ):
        for index, match in reader.matches(pattern, *words):
            if (rank := _rank(reader, index, match)) is not None:
                version = match[1] if match.lastindex else None
                yield reader.claim(System(os=os, version=version), index, rank if version else rank + 0.25)


def read_python(reader: FactReader) -> tuple[int, ...] | None:
    """The version of the Python that ran. Its paths outrank a statement that disagrees."""
    version = r"([23]\.\d{1,2}(?:\.\d{1,2})?)"
    printed = reader.printed(
        rf"^\W*Python(?: version *:)? {version}(?:$| \(| \|)", "python 2", "python 3", "python version"
    )
    # The folder of the standard library is the interpreter's own.
    folder = r"(?i)(?:lib(?:64)?/python|\\python)([23]\.?\d{1,2})(?:-32)?[/\\]"
    paths = reader.printed(folder, "/python2", "/python3", "\\python", rank=HINT)
    phrase = rf"(?i)(?<![\w/-])(?:python|py)(?: version)?(?: is)?[\s:=*`(]{{0,9}}+v?{version}(?![\d/])"
    said = reader.said(phrase, "python", "py 3", "py3")
    stated, ran = best([*printed, *said]), best(paths)
    if ran:
        ran = ran._replace(value=f"{ran.value[0]}.{ran.value[1:].lstrip('.')}")
    chosen = stated if stated and (not ran or numbers(stated.value)[:2] == numbers(ran.value)) else ran
    if chosen is None:
        return None
    reader.sources["python"] = chosen.line
    return numbers(chosen.value)
