"""`--os`."""

import re

from willrun._model.errors import WillrunError
from willrun._model.machine import System

# Apple's names for its releases.
_MACOS = {
    "mavericks": "10.9", "yosemite": "10.10", "elcapitan": "10.11", "sierra": "10.12", "highsierra": "10.13",
    "mojave": "10.14", "catalina": "10.15", "bigsur": "11", "monterey": "12", "ventura": "13", "sonoma": "14",
    "sequoia": "15", "tahoe": "26",
}  # fmt: skip
_NAME = re.compile(
    r"(?:(?P<mac>macosx?|osx|mac|darwin)|(?P<windows>win(?:dows)?(?:server)?)|(?P<linux>linux))?(?P<rest>.*)"
)


def with_os(system: System, text: str) -> System:
    """Nothing that is known of one operating system holds for another."""
    found = _NAME.fullmatch(re.sub(r"[\s-]", "", text.lower()).replace("_", "."))
    rest = found["rest"].strip(".") if found else ""
    if found and rest in _MACOS and not (found["windows"] or found["linux"]):
        return System(os="macos", version=_MACOS[rest])
    if found and found["linux"] and not rest:
        return system if system.os == "linux" else System(os="linux")
    if found and (found["mac"] or found["windows"]) and re.fullmatch(r"(?:\d{1,5}(?:\.\d{1,5}){0,2})?", rest):
        name = "macos" if found["mac"] else "windows"
        return (
            system
            if system.os == name and not rest
            else System(os=name, version=rest if rest not in ("", "32", "64") else None)
        )
    raise WillrunError(
        f"--os {text!r} is not a system that willrun knows: give one such as macos-10.13, windows-10 or linux"
    )
