"""The operating system of a root, read from its files."""

import re
from dataclasses import replace

from willrun._binary.store import Store
from willrun._loader.platform import Platform
from willrun._model.errors import WillrunError
from willrun._model.machine import System
from willrun._tree import Tree


def linux_system(tree: Tree, arch: str, *, libraries: bool) -> System:
    """Listing the libraries reads each of them, so it is done only for a profile."""
    release = tree.read_text("/etc/os-release") or tree.read_text("/usr/lib/os-release") or ""
    fields = dict(re.findall(r"""(?m)^(ID|VERSION_ID)=["']?([\w.+-]{1,64})""", release))
    system = System(os="linux", distribution=fields.get("ID"), version=fields.get("VERSION_ID"))
    store = Store(tree)
    try:
        platform = Platform(store, arch)
        if not platform.present:
            return system
        return replace(
            system,
            libc="musl" if platform.musl else "glibc",
            libc_version=platform.version,
            libraries=platform.libraries() if libraries else None,
        )
    finally:
        store.close()


def with_glibc(system: System, text: str) -> System:
    found = re.fullmatch(r"(?:glibc|manylinux)?[ _-]?(2)[._](\d{1,3})(?:[.-][\w.+-]*)?", text.strip(), re.IGNORECASE)
    if found is None:
        raise WillrunError(f"--glibc {text!r} is not a glibc version: give one such as 2.17, as `ldd --version` prints")
    return replace(system, os="linux", libc="glibc", libc_version=f"{found[1]}.{int(found[2])}")
