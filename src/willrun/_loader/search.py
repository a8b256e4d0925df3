"""Where the loader looks for a library, in its own order."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from willrun._binary.store import NativeFile
from willrun._knowledge.cuda.containers import is_mounted
from willrun._knowledge.cuda.libraries import cuda_release_of, is_driver_library, is_in_toolkit, toolkit_part
from willrun._loader import hwcaps, ldcache
from willrun._loader.platform import GLIBC_PARTS, Platform, is_system_path
from willrun._model.errors import UnreadableError
from willrun._model.faults import Look, Provider, Source, Unreadable
from willrun._model.machine import Machine
from willrun._model.usage import FileRef
from willrun._model.versions import numbers

_TOKEN = re.compile(r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)\b)")
_TOOLKIT_FOLDER = re.compile(r"(?i)/cuda[\d.-]*/")
_BUNDLED_NAME = re.compile(r"-[0-9a-f]{8}(?:[-.].*)?\.so")
"""auditwheel adds a hash to the name of each library that it copies into a wheel."""
# What manylinux lets a wheel expect besides glibc, less the desktop libraries that servers and containers lack.
ALWAYS_INSTALLED = ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1", "libatomic.so.1", "libnsl.so.1", "libexpat.so.1")


@dataclass(eq=False)
class Loaded:
    """One object in a process."""

    name: str
    ref: FileRef | None
    file: NativeFile | None
    """None for a system library that is known only by name."""
    parent: "Loaded | None" = None
    look: Look | None = None
    versions: tuple[str, ...] | None = None
    """The symbol versions that it defines; None when they are not known."""
    newest_only: bool = False
    """Whether `versions` has only the newest of each kind."""
    needs: "dict[str, Loaded]" = field(default_factory=dict)

    @property
    def provider(self) -> Provider:
        return Provider(name=self.name, ref=self.ref, look=self.look, versions=self.versions or ())

    def links(self, name: str) -> bool:
        """Whether its file names this library as a need, rather than opening it later."""
        return self.file is not None and name in self.file.linkage.needed


class WorkingFolder(NamedTuple):
    """The folder that a process starts in. It is asked lazily, as a cached report depends on what was asked."""

    path: Callable[[], str]
    may_have: Callable[[str], bool] = lambda _: True
    """False if a relative path surely leads nowhere."""


_ROOT = WorkingFolder(lambda: "/")


class Search:
    """The part of a loader's behaviour that is the same for every process of a target."""

    def __init__(
        self,
        platform: Platform,
        machine: Machine,
        variables: Mapping[str, str],
        ref: Callable[[str], FileRef],
        *,
        cwd: WorkingFolder = _ROOT,
        described: bool = False,
        whole: bool = False,
        named_toolkit: bool = False,
    ) -> None:
        """`described` says that the system's libraries are those of `machine`, not those in the tree.

        `whole` says that the tree is all there will be, as in an image, even if it has no C library.
        `named_toolkit` says that the CUDA toolkit is the one of `machine`, whatever the tree has.
        """
        self.platform, self.machine, self.variables, self.ref = platform, machine, variables, ref
        self.store, self.tree = platform.store, platform.store.tree
        self._cwd, self._whole, self._named_toolkit = cwd, whole, named_toolkit
        self.chose_by_cpu = self.wanted_driver = False
        self.has_own_files = not described and Platform(platform.store, platform.arch).present
        self.described = described or not platform.present
        self.described_libraries = None if machine.system.libraries is None else dict(machine.system.libraries)
        self.runtime_libraries = dict(machine.system.runtime_libraries or ()) if self.described else {}
        """Empty unless the system is a distribution that is only named."""

    @cached_property
    def musl(self) -> bool:
        return self.machine.system.libc == "musl" if self.described else self.platform.musl

    @cached_property
    def glibc(self) -> tuple[int, ...]:
        """The glibc version at run time; empty under musl or when not known."""
        system = self.machine.system
        return numbers(system.libc_version or "") if system.libc == "glibc" and not self.musl else ()

    @cached_property
    def replaced_glibc(self) -> bool:
        """Whether the question is about another glibc than the one in the tree."""
        return bool(self.glibc) and (self.described or self.glibc != numbers(self.platform.version or ""))

    @cached_property
    def _subfolders(self) -> list[str]:
        self.chose_by_cpu = True
        return hwcaps.subfolders(self.platform.arch, self.machine.cpu.features, self.glibc)

    def is_replaced(self, ref: FileRef) -> bool:
        """Whether the system in question would have its own build of a file, since it has another glibc."""
        return self.replaced_glibc and ref.package is None and is_system_path(ref.path)

    def is_other_toolkit(self, path: str) -> bool:
        """Whether a file is part of a CUDA toolkit that the machine in question does not have."""
        if not self._named_toolkit or not toolkit_part(name := posixpath.basename(path)):
            return False
        if self.ref(path).package or not (is_system_path(path) or _TOOLKIT_FOLDER.search(path)):
            return False
        return not self.machine.toolkits or bool(cuda_release_of(name) and not self.in_named_toolkit(name))

    def in_named_toolkit(self, name: str) -> bool:
        """Whether a library's name shows that it comes with the toolkit that was named."""
        toolkits = self.machine.toolkits if self._named_toolkit else None
        return any(is_in_toolkit(name, numbers(toolkit.version)) for toolkit in toolkits or ())

    def gets_from_host(self, name: str) -> bool:
        """Whether one of the driver's libraries is there to be loaded. An image must ask for some of them."""
        return not self._whole or is_mounted(name, self.variables)

    def unreadable(self, path: str, error: UnreadableError) -> Unreadable:
        """The fault for a file that could not be read."""
        return Unreadable(file=self.ref(path), reason=error.reason, error=type(error))

    def takes_for_granted(self, name: str) -> bool:
        """Whether every ordinary system has a library, where the tree has no system of that architecture to look at."""
        return (
            not self.platform.present
            and not self.musl
            and bool(GLIBC_PARTS.fullmatch(name) or name in ALWAYS_INSTALLED)
        )

    def no_installation_has(self, name: str) -> bool:
        """Whether a library is surely not on a distribution that is only named, whatever else is installed there."""
        driver = self.machine.driver
        of_other_libc = GLIBC_PARTS.fullmatch(name) if self.musl else name.startswith(("libc.musl-", "ld-musl-"))
        of_no_driver = is_driver_library(name) and driver is not None and driver.state == "absent"
        return bool(of_other_libc or of_no_driver or _BUNDLED_NAME.search(name) or self._is_other_toolkits(name))

    def _is_other_toolkits(self, name: str) -> bool:
        return self._named_toolkit and toolkit_part(name) is not None and not self.in_named_toolkit(name)

    def _is_hosts_own(self, path: str, look: Look) -> bool:
        """Whether a library was added to this host's system, and so would not be on a distribution that is named."""
        is_added = _TOOLKIT_FOLDER.search(path) or (look.source == "LD_LIBRARY_PATH" and path.startswith("/usr/"))
        return bool(self.runtime_libraries and is_added and self.ref(path).package is None)

    def lacks_loader(self, loader: str) -> bool:
        """Whether a program's loader, which is not in the tree, is absent from the machine too."""
        libc = self.machine.system.libc
        absent = libc is not None and (self.has_own_files or ("ld-musl-" in loader) != (libc == "musl"))
        return self._whole or absent

    def expand(self, entry: str, origin: Loaded | None) -> str:
        """Make a path from a search list absolute, with `$ORIGIN` and the other tokens filled in."""

        def value(token: re.Match[str]) -> str:
            name = token[1] or token[2]
            if name == "ORIGIN":
                return posixpath.dirname(origin.ref.path) if origin and origin.ref else self._cwd.path()
            if name == "PLATFORM":
                self.chose_by_cpu = True
                return hwcaps.platform_name(self.platform.arch, self.machine.cpu.features, self.glibc)
            return (self.platform.default_folders or ("/lib",))[0].removeprefix("/usr").lstrip("/")

        path = _TOKEN.sub(value, entry) if "$" in entry else entry
        return (path if path.startswith("/") else posixpath.join(self._cwd.path(), path)).rstrip("/") or "/"

    @staticmethod
    def ancestry(requester: Loaded | None, program: Loaded | None) -> list[Loaded]:
        """An object, what loaded it and so on, and last the program."""
        chain = []
        while requester is not None:
            chain.append(requester)
            requester = requester.parent
        return chain if program is None or program in chain else [*chain, program]

    def looks(self, requester: Loaded | None, program: Loaded | None, name: str | None = None) -> Iterator[Look]:
        """The places where the loader looks for a library that `requester` needs, in order.

        Given its `name`, relative folders that lack it are left out, so that the working folder need not be known.
        """
        chain = self.ancestry(requester, program)
        linkage = requester.file.linkage if requester and requester.file else None
        setting = self.variables.get("LD_LIBRARY_PATH")
        entries = re.split("[:\n]" if self.musl else "[:;]", setting) if setting else []
        variable = [
            Look(self.expand(e, program), "LD_LIBRARY_PATH")
            for e in entries
            if (e or not self.musl) and self._may_have(e, name)
        ]
        if self.musl:  # musl asks the variable first, and inherits both kinds of path.
            yield from variable
            for member in chain:
                yield from self._embedded_paths(member, "RPATH", name)
                yield from self._embedded_paths(member, "RUNPATH", name)
        else:
            if not (linkage and linkage.runpath):
                for member in chain:
                    yield from self._embedded_paths(member, "RPATH", name)
            yield from variable
            if requester:
                yield from self._embedded_paths(requester, "RUNPATH", name)
        if self.described:
            yield Look("", "profile")
            return
        if not self.musl:
            yield Look(ldcache.PATH, "cache")
        if self.musl or not (linkage and linkage.no_default_folders):
            yield from (Look(folder, "default") for folder in self.platform.default_folders)

    def _embedded_paths(self, member: Loaded, source: Source, name: str | None) -> Iterator[Look]:
        if member.file and member.ref:
            linkage = member.file.linkage
            for entry in linkage.rpath if source == "RPATH" else linkage.runpath:
                if self._may_have(entry, name):
                    yield Look(self.expand(entry, member), source, member.ref.base)

    def _may_have(self, entry: str, name: str | None) -> bool:
        if name is None or entry.startswith("/") or "$" in entry:
            return True
        inside = (name, hwcaps.LEVELS_FOLDER, *hwcaps.LEGACY_FOLDERS)
        return any(self._cwd.may_have(posixpath.join(entry, each)) for each in inside)

    def candidates(self, name: str, look: Look, requester: Loaded | None = None) -> list[str]:
        """The files that the loader would try in one place."""
        if look.source == "profile" or (self.described and is_system_path(self.tree.resolve(look.folder) + "/")):
            return []
        if look.source == "cache":
            paths = [path for path in self.platform.cache.get(name, ()) if self._suits_cpu(path)]
            if requester and requester.file and requester.file.linkage.no_default_folders:
                paths = [path for path in paths if not path.startswith(self.platform.default_folders)]
        else:
            listing = self.tree.entries(look.folder)
            is_tuned = hwcaps.LEVELS_FOLDER in listing or any(folder in listing for folder in hwcaps.LEGACY_FOLDERS)
            paths = [f"{look.folder}/{folder}/{name}" for folder in self._subfolders] if is_tuned else []
            if name in listing or not listing:
                paths.append(posixpath.join(look.folder, name))
        present = (path for path in paths if self.tree.stat(path) is not None)
        return [path for path in present if not self.is_other_toolkit(path) and not self._is_hosts_own(path, look)]

    def _suits_cpu(self, path: str) -> bool:
        """Whether the loader takes an entry of its cache, where ldconfig marks those in the special subfolders."""
        *folders, _ = path.split("/")
        if hwcaps.LEVELS_FOLDER in folders:
            return "/".join(folders[-2:]) in self._subfolders
        marks = takewhile(hwcaps.CPU_FOLDERS.__contains__, reversed(folders))
        return self.glibc >= hwcaps.FIRST_WITHOUT_LEGACY or all(mark in self._subfolders for mark in marks)
