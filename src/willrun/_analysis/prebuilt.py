"""Native files that are not what they seem: spare builds for other systems, and programs that unpack others."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from willrun._binary.store import NativeFile
from willrun._model.errors import UnreadableError

if TYPE_CHECKING:
    from willrun._loader.search import Search

_PLATFORM_WORD = re.compile(
    r"(?i)(?<![a-z])(?:linux(?:musl)?|darwin|mac(?:os)?|osx|win(?:dows|32|64)?|android|ios|(?:free|open)bsd|alpine|musl"
    r"|g?libc|gnu(?:eabihf)?|msvc|x86[-_]64|x64|amd64|x86|ia32|i[36]86|aarch64|arm(?:64|v[5-8]l?|hf)?|ppc64(?:le)?"
    r"|s390x|riscv64|loong64|universal|simulator)(?![a-z])"
)
_NPM_PACKAGE = re.compile(r"(?s).*/node_modules/((?:@[^/]+/)?[^/]+)")
_PYINSTALLER = re.compile(rb"MEI\x0c\x0b\x0a\x0b\x0e.{16}([^\0]+)", re.DOTALL)
"""The record that ends its archive. The last field names the Python library."""
_TAIL = 1 << 20


def builds_for_other_systems(files: Mapping[str, NativeFile], search: "Search") -> set[str]:
    """The files that are for another system, and lie beside a build of the same thing for this one.

    In `node_modules`, a package's helper programs for other systems count too, unless its name says that it is for one.
    """
    served = {_family(path) for path, file in files.items() if _suits(file, search)}
    spare = set()
    for path in (path for path, file in files.items() if not _suits(file, search)):
        package = _NPM_PACKAGE.match(path)
        is_helper = package and not path.endswith(".node") and not _PLATFORM_WORD.search(package[1])
        if is_helper or _family(path) in served:
            spare.add(path)
    return spare


def _family(path: str) -> str:
    """What all the builds of one thing share: the npm package, or else the path, less the words for platforms."""
    package = _NPM_PACKAGE.match(path)
    name = package[1] if package else re.sub(r"(?i)\.(?:so[.\d]*|dylib|dll|exe)$", "", path).replace("/lib", "/")
    return re.sub(r"[-_./+]", "", _PLATFORM_WORD.sub("", name))


def _suits(file: NativeFile, search: "Search") -> bool:
    header = file.header
    if header.os != (search.machine.system.os or "linux") or search.platform.arch not in header.archs:
        return False
    for_glibc = "libc.so.6" in file.linkage.needed
    for_other_libc = any(name == "libc.so" or name.startswith("libc.musl") for name in file.linkage.needed)
    return not (for_glibc if search.musl else for_other_libc)


def packer_of(program: NativeFile, beside: Sequence[str]) -> str | None:
    """The tool that has packed other native code into a program. `beside` has the other files that are judged."""
    reader = program.image.reader
    try:
        head, tail = reader.at_most(0, 1024), reader.at_most(max(reader.size - _TAIL, 0), _TAIL)
    except UnreadableError:
        return None
    if head[8:10] == b"AI":
        return "AppImage"
    if b"UPX!" in head:
        return "UPX"
    # A bundle that is a folder has the same record, and its libraries as files.
    library = found[-1].decode(errors="replace") if (found := _PYINSTALLER.findall(tail)) else ""
    return "PyInstaller" if "python" in library.lower() and not any(p.endswith(library) for p in beside) else None
