"""The loaders of macOS and Windows, as far as files show them. They find libraries; symbols are not bound."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

from willrun._knowledge.cuda.libraries import is_driver_library
from willrun._knowledge.windows import is_system_dll, ships_with_python, visual_runtime
from willrun._loader.link_map import Opening
from willrun._loader.process import Process
from willrun._loader.search import Loaded, Search
from willrun._model.environment import Interpreter
from willrun._model.faults import Look, MissingLibrary, OldSystem, UnknownLibrary
from willrun._model.needs import Header
from willrun._model.usage import FileRef
from willrun._model.versions import numbers
from willrun._tree.drives import tree_path

_PYTHON_DLL = re.compile(r"python(\d)(\d*)t?\.dll")
_FIRST_WITHOUT_PATH = (3, 8)


class _SearchingProcess(Process):
    """A loader model that only finds libraries. With `local`, the host is the machine and its folders count."""

    def __init__(self, search: Search, interpreter: Interpreter, *, local: bool) -> None:
        super().__init__(search)
        self._interpreter, self._local = interpreter, local

    def start(self, path: str | None) -> Opening:
        opening = self.startup
        if path is not None:
            self.program = opening.root = self._from_path(self.search.tree.resolve(path), path, None, opening)
            self._load_needs([self.program] if self.program else [], opening)
        return opening

    def _folders_in(self, variable: str, separator: str) -> Iterator[Look]:
        entries = self.search.variables.get(variable, "").split(separator) if self._local else []
        return (Look(tree_path(entry), "variable", variable) for entry in entries if entry)


class MacProcess(_SearchingProcess):
    """A process under dyld, with `@rpath`, `@loader_path` and `@executable_path`."""

    def _can_load(self, header: Header) -> bool:
        return header.os == "macos" and self.search.platform.arch in header.archs

    def check(self, opening: Opening) -> None:
        version = numbers(self.search.machine.system.version or "")
        for member in opening.fresh:
            # Only the known parts are compared: "macOS 14" may be any 14.x, and no version at all may be any.
            if member.file and member.ref and member.file.linkage.minimum_os[: len(version)] > version:
                opening.faults.append(OldSystem(file=member.ref, minimum=member.file.linkage.minimum_os))

    def _find(self, name: str, requester: Loaded | None, opening: Opening) -> Loaded | None:
        if name in self._by_name and not name.startswith("@loader_path"):
            return self._by_name[name]
        # From macOS 11 the system's libraries are not files, and an extension's Python is whichever loads it.
        if name.startswith(("/usr/lib/", "/System/")) or re.search(r"/Python3?\.framework/|/libpython\d", name):
            return self._assume(name, requester)
        if name.startswith("/") and not (requester and requester.links(name)):
            return self._from_path(name, name, requester, opening)
        looks = list(self._looks(name, requester))
        rest = name.partition("/")[2] if name.startswith("@") else posixpath.basename(name)
        for look in looks:
            path = posixpath.join(look.folder, posixpath.basename(name) if look.source == "variable" else rest)
            if self.search.tree.is_file(path):
                return self._from_path(path, name, requester, opening)
        needed_by = self._needed_by(name, requester)
        if name.startswith("/") and not self._local:  # Homebrew's, say: that machine may have it.
            opening.faults.append(UnknownLibrary(file=needed_by, name=name))
            return self._assume(name, requester)
        opening.faults.append(MissingLibrary(file=needed_by, name=name, looked=tuple(looks)))
        return None

    def _looks(self, name: str, requester: Loaded | None) -> Iterator[Look]:
        yield from self._folders_in("DYLD_LIBRARY_PATH", ":")
        if name.startswith("@rpath/"):
            for member in self.search.ancestry(requester, self.program):
                if member.file and member.ref:
                    folders = (self._folder(entry, member) for entry in member.file.linkage.rpath)
                    yield from (Look(folder, "RPATH", member.ref.base) for folder in folders if folder)
        else:
            written = name.partition("/")[0] if name.startswith("@") else posixpath.dirname(name)
            if folder := self._folder(written, requester):
                yield Look(folder, "path")
        yield from self._folders_in("DYLD_FALLBACK_LIBRARY_PATH", ":")
        if self._local:
            yield Look("/usr/local/lib", "variable", "DYLD_FALLBACK_LIBRARY_PATH")

    def _folder(self, entry: str, owner: Loaded | None) -> str | None:
        start, slash, rest = entry.partition("/")
        anchor = {"@loader_path": owner, "@executable_path": self.program}.get(start)
        if anchor is not None and anchor.ref is not None:
            return posixpath.dirname(anchor.ref.path) + slash + rest
        return entry if entry.startswith("/") and self._local else None


class WindowsProcess(_SearchingProcess):
    """A process under the Windows loader, with the search path that Python gives it."""

    def __init__(
        self, search: Search, interpreter: Interpreter, added: Callable[[FileRef], Sequence[str]], *, local: bool
    ) -> None:
        """`added` gives the folders that a file's package, and those it imports, put on the search path."""
        super().__init__(search, interpreter, local=local)
        self._added = added

    def _can_load(self, header: Header) -> bool:
        return header.format == "pe" and header.archs == (self.search.platform.arch,)

    def check(self, opening: Opening) -> None:
        """Add nothing: the header's minimum version is only the linker's default."""

    def _find(self, name: str, requester: Loaded | None, opening: Opening) -> Loaded | None:
        if "/" in name:
            if found := self._from_path(name, name, requester, opening):
                self._by_name.setdefault(posixpath.basename(name).lower(), found)
            return found
        key = name.lower() if "." in name else f"{name.lower()}.dll"
        if key in self._by_name:
            return self._by_name[key]
        version, driver = self._interpreter.version, self.search.machine.driver
        self.search.wanted_driver |= is_driver_library(key)
        if python := _PYTHON_DLL.fullmatch(key):
            if not version or not python[2] or (int(python[1]), int(python[2])) == version[:2]:
                return self._assume(key, requester)
        elif self._is_part_of_windows(key) or (is_driver_library(key) and driver and driver.state == "working"):
            return self._assume(key, requester)
        looks = list(self._looks(opening.root or requester))
        for look in looks:
            for entry in self.search.tree.entries(look.folder):
                if entry.lower() == key:
                    return self._from_path(f"{look.folder}/{entry}", key, requester, opening)
        needed_by, libraries = self._needed_by(name, requester), self.search.described_libraries
        if not self._local and (ships_with_python(key, version) or key in (libraries or ())):
            return self._assume(key, requester)
        if not self._local and libraries is None and visual_runtime(key):
            opening.faults.append(UnknownLibrary(file=needed_by, name=name))
            return self._assume(key, requester)
        opening.faults.append(MissingLibrary(file=needed_by, name=name, looked=tuple(looks)))
        return None

    @property
    def _system_folder(self) -> str:
        return tree_path(self.search.variables.get("SYSTEMROOT", "C:/Windows")) + "/System32"

    def _is_part_of_windows(self, key: str) -> bool:
        """Whether Windows supplies a DLL. Some editions lack some, so System32 decides where it is known."""
        if not is_system_dll(key) or key.startswith(("api-ms-", "ext-ms-")):
            return is_system_dll(key)
        if self._local:
            return self.search.tree.is_file(f"{self._system_folder}/{key}")
        return self.search.described_libraries is None or key in self.search.described_libraries

    def _looks(self, root: Loaded | None) -> Iterator[Look]:
        """The folders that are searched, starting with that of the opened file. Python 3.8 and later omit PATH."""
        for member in (root, self.program):
            if member and member.ref:
                yield Look(posixpath.dirname(member.ref.path), "path")
        if root and root.ref:
            yield from (Look(folder, "variable", "add_dll_directory") for folder in self._added(root.ref))
        if self._interpreter.executable:  # conda's Python adds this, also in a venv that was made from it
            yield Look(f"{posixpath.dirname(self._interpreter.executable)}/Library/bin", "default")
        if self._local:
            yield Look(self._system_folder, "default")
        is_program = root is not None and root is self.program
        if is_program or (self._interpreter.version or _FIRST_WITHOUT_PATH) < _FIRST_WITHOUT_PATH:
            yield from self._folders_in("PATH", ";")
