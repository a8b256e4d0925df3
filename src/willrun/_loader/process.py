"""What starting a program or opening a library would load, by glibc's rules, or musl's where they differ."""

import posixpath
import re
from copy import copy
from dataclasses import replace

from willrun._binary.store import NativeFile
from willrun._knowledge.cuda.libraries import is_driver_library
from willrun._loader.link_map import LinkMap, Opening
from willrun._loader.platform import GLIBC_PARTS
from willrun._loader.search import Loaded
from willrun._model.errors import DamagedError, ForbiddenError, UnreadableError
from willrun._model.faults import Foreign, Look, MissingLibrary, UnknownLibrary, Unreadable
from willrun._model.needs import Header
from willrun._model.usage import FileRef

_MUSL_ITSELF = re.compile(r"lib(?:c|pthread|rt|m|dl|util|xnet)\..*|ld-musl-.*")
_PYTHON_NEEDS = ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "libutil.so.1")
"""What every Python links, for extensions that are judged without one."""


class Process(LinkMap):
    """A link map that grows as the loader would make it grow, by starting a program and opening libraries."""

    def fork(self) -> "Process":
        """A copy in which libraries can be opened without changing this one."""
        child = copy(self)
        child.global_scope, child._by_name, child._by_file = [*self.global_scope], {**self._by_name}, {**self._by_file}
        return child

    def start(self, path: str | None) -> Opening:
        """Load a program, `LD_PRELOAD` and their needs. With no path, stand in for some Python."""
        search, opening = self.search, self.startup
        if path is not None:
            self.program = opening.root = self._from_path(search.tree.resolve(path), path, None, opening)
            if self.program is None:
                return opening
            loader = self.program.file.linkage.interpreter if self.program.file else None
            if loader and self.program.ref and not search.tree.is_file(loader) and search.lacks_loader(loader):
                opening.faults.append(MissingLibrary(file=self.program.ref, name=loader))
                return opening
        first = [self.program] if self.program else []
        quiet = replace(opening, faults=[])  # The loader only warns of a preload that it cannot use.
        if self.program is None or (self.program.file and self.program.file.linkage.interpreter):
            preloads = f"{search.variables.get('LD_PRELOAD', '')} {search.tree.read_text('/etc/ld.so.preload') or ''}"
            for name in preloads.replace(":", " ").split():
                if found := self._find(name, self.program, quiet):
                    found.look = Look(posixpath.dirname(found.ref.path) if found.ref else "", "LD_PRELOAD")
                    first.append(found)
        if path is None:
            first += filter(None, (self._find(name, None, quiet) for name in _PYTHON_NEEDS))
        self._load_needs(first, opening)
        self.global_scope = list(opening.scope)
        return opening

    def open(
        self, name: str, *, caller: Loaded | None = None, global_scope: bool = False, lazy: bool = False
    ) -> Opening:
        """Model `dlopen`. It goes on after a fault and keeps what it loaded, so fork first to be able to undo it."""
        opening = Opening(lazy=lazy)
        opening.root = self._find(name, caller or self.program, opening)
        if opening.root is not None:
            if opening.root in opening.fresh and not self.search.musl:
                opening.root.parent = None  # glibc lends the caller's paths to this one search only.
            self._load_needs([opening.root], opening)
            if global_scope:
                self.global_scope += [member for member in opening.scope if member not in self.global_scope]
        return opening

    def _load_needs(self, first: list[Loaded], opening: Opening) -> None:
        scope = dict.fromkeys(first)
        queue = list(scope)
        for member in queue:
            if member.file is not None and member in opening.fresh:
                for name in member.file.linkage.needed:
                    if found := self._find(name, member, opening):
                        member.needs[name] = found
            for need in member.needs.values():
                if need not in scope:
                    scope[need] = None
                    queue.append(need)
        opening.scope = queue

    def _find(self, name: str, requester: Loaded | None, opening: Opening) -> Loaded | None:
        search = self.search
        if search.musl and search.runtime_libraries and name == "libc.so.6" and requester and requester.links(name):
            # musl answers to this name too, but without its file nothing shows that it has the symbols.
            opening.faults.append(MissingLibrary(file=self._needed_by(name, requester), name=name))
            return None
        if search.musl and _MUSL_ITSELF.fullmatch(name):
            name = "libc.so"
        if name in self._by_name:
            return self._by_name[name]
        if "/" in name:
            return self._from_path(search.expand(name, requester), name, requester, opening)
        is_loader = name == posixpath.basename(search.platform.loader) or (search.musl and name == "libc.so")
        if is_loader and not search.described:
            return self._from_path(search.platform.loader, name, requester, opening)
        needed_by = self._needed_by(name, requester)
        foreign: list[tuple[FileRef, Header]] = []
        for look in search.looks(requester, self.program, name):
            for path in search.candidates(name, look, requester):
                try:
                    file = search.store.get(path)
                except UnreadableError as error:
                    if not search.tree.is_file(path):  # The loader stops at a folder or a device of that name.
                        error = DamagedError(path, error.reason)
                    elif isinstance(error, ForbiddenError):
                        continue  # So does the loader. It takes a file that is only past our limits.
                    opening.faults.append(search.unreadable(path, error))
                    return None
                if file.header.format == "elf" and not self._can_load(file.header) and not search.musl:
                    foreign.append((search.ref(path), file.header))
                    continue
                return self._add_file(file, path, name, requester, look, opening)
        driver = search.machine.driver
        search.wanted_driver |= is_driver_library(name)
        if is_driver_library(name) and driver and driver.state in ("working", "hung") and search.gets_from_host(name):
            # A machine that was named has its driver's libraries, and a container is given its host's.
            return self._assume(name, requester)
        if search.in_named_toolkit(name):
            return self._assume(name, requester)
        looked = tuple(search.looks(requester, self.program))
        part_of_libc = is_loader or (not search.musl and GLIBC_PARTS.fullmatch(name))
        if search.runtime_libraries:
            newest = search.runtime_libraries.get(name)
            if part_of_libc or newest is not None or not search.no_installation_has(name):
                if newest is None and not part_of_libc:
                    opening.faults.append(UnknownLibrary(file=needed_by, name=name, looked=looked))
                self._by_name[name] = Loaded(name, None, None, requester, looked[-1], newest, newest_only=True)
                return self._by_name[name]
        elif search.described:
            libraries = search.described_libraries
            if libraries is None or name in libraries or part_of_libc:
                assumed = (part_of_libc and (search.glibc or search.musl)) or search.takes_for_granted(name)
                if libraries is None and not assumed:
                    opening.faults.append(UnknownLibrary(file=needed_by, name=name))
                self._by_name[name] = Loaded(name, None, None, requester, looked[-1], (libraries or {}).get(name))
                return self._by_name[name]
        opening.faults.append(MissingLibrary(file=needed_by, name=name, looked=looked, foreign=tuple(foreign)))
        return None

    def _assume(self, name: str, requester: Loaded | None) -> Loaded:
        """Take a library to be there, although there is no file to read."""
        return self._by_name.setdefault(name, Loaded(name, None, None, requester))

    def _needed_by(self, name: str, requester: Loaded | None) -> FileRef:
        return requester.ref if requester and requester.ref else self.search.ref(name)

    def _from_path(self, path: str, name: str, requester: Loaded | None, opening: Opening) -> Loaded | None:
        search = self.search
        try:
            file = search.store.get(path)
        except UnreadableError as error:
            if requester and requester.ref and requester.links(name) and search.tree.stat(path) is None:
                opening.faults.append(MissingLibrary(file=requester.ref, name=name))
            else:
                opening.faults.append(search.unreadable(path, error))
            return None
        return self._add_file(file, path, name, requester, None, opening)

    def check(self, opening: Opening) -> None:
        """Add the faults that come after the search."""
        from willrun._loader.verify import verify

        verify(self, opening)

    def _can_load(self, header: Header) -> bool:
        return header.format == "elf" and header.archs == (self.search.platform.arch,)

    def _add_file(
        self, file: NativeFile, path: str, name: str, requester: Loaded | None, look: Look | None, opening: Opening
    ) -> Loaded | None:
        ref = self.search.ref(path)
        if not self._can_load(file.header) and file.header.format != "archive":
            opening.faults.append(Foreign(file=ref, header=file.header, expected=self.search.platform.arch))
            return None
        if file.header.kind not in ("library", "program"):
            opening.faults.append(Unreadable(file=ref, reason="it is not a shared library", error=DamagedError))
            return None
        loaded = self._by_file.get(file)
        if loaded is None:
            loaded = self._by_file[file] = Loaded(name, ref, file, requester, look, file.linkage.versions)
            opening.fresh.append(loaded)
            if file.linkage.soname and not self.search.musl:
                self._by_name.setdefault(file.linkage.soname, loaded)
        if "$" not in name:
            self._by_name[name] = loaded
        return loaded
