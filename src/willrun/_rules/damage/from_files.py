"""Compares the native files that a target loads with the records of their installation."""

import posixpath
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from itertools import islice

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._binary.elf import ElfImage
from willrun._binary.image import Image, lasting
from willrun._binary.store import NativeFile
from willrun._model.environment import Package, RecordedFile
from willrun._model.errors import DamagedError, TruncatedError, TruncatedSegmentError, UnreadableError
from willrun._model.faults import Fault, Foreign, MissingLibrary, MissingSymbols, MissingVersions, Unreadable
from willrun._model.findings import Finding, Skipped
from willrun._model.loads import Absence, ImportTrace, Reach
from willrun._model.usage import Use
from willrun._rules.damage.rule import Damage, Flaw, judge_damage
from willrun._target.records import MAX_GONE
from willrun._tree import Blob

_MAX_ALWAYS_HASHED = 256 << 10
"""Files up to this size are hashed although nothing points at them."""
_CHUNK = 1 << 20
_BLANK_PAGE = bytes(4096)
_FLAWS: dict[type, Flaw] = {TruncatedSegmentError: Flaw.TRUNCATED_SEGMENT, TruncatedError: Flaw.TRUNCATED}


def check_damage(analysis: Analysis, survey: Survey) -> tuple[list[Finding | Skipped], set[Fault]]:
    """The findings on files that differ from their records, and the loader's faults that those explain."""
    audit = _Audit(analysis)
    found: list[Damage] = []
    explained: set[Fault] = set()
    suspects: set[str] = set()
    for fault, use in survey.faults.items():
        if damage := audit.explain(fault, use):
            found.append(damage)
            explained.add(fault)
        else:
            suspects.update(_suppliers(fault, analysis))
    modules = {
        analysis.ref(load.path) for t in survey.traces for load in t.loads if load.path and load.kind == "extension"
    }
    for ref, use in survey.uses.items():
        if damage := audit.inspect(use, is_module=ref in modules, suspect=ref.base in suspects):
            found.append(damage)
    for trace in survey.traces:
        itself = [] if trace.found else [Absence(module=trace.module, reach=Reach.REQUIRED)]
        for absence in (*trace.absent, *itself):
            found += islice(audit.absent(absence, trace.module), MAX_GONE)
        found += audit.lost_sources(trace)
    explained.update(_consequences(found, analysis, survey))
    return [*judge_damage(found, analysis.context), *audit.skipped], explained


def _consequences(damages: Sequence[Damage], analysis: Analysis, survey: Survey) -> Iterator[Fault]:
    """The faults of other files that follow from the damage."""
    ruined = {damage.use.file.base for damage in damages if damage.flaw not in (None, Flaw.GONE)}
    broken = {damage.use.file.package for damage in damages if damage.flaw and damage.use.reach is Reach.REQUIRED}
    for fault, use in survey.faults.items():
        if ruined and isinstance(fault, MissingSymbols | MissingVersions):
            if (file := analysis.store.find(fault.file.path)) and ruined.intersection(file.linkage.needed):
                yield fault
        # Without its extension, a package's libraries were judged alone, and lacked the search path that it lends them.
        elif isinstance(fault, MissingLibrary) and use.module is None and use.package in broken:
            yield fault


def _suppliers(fault: Fault, analysis: Analysis) -> Iterator[str]:
    """The names of the libraries that should have met a demand: any that the file needs, if none stands out."""
    if isinstance(fault, MissingVersions) and fault.provider.ref:
        yield fault.provider.ref.base
    elif isinstance(fault, MissingSymbols):
        named = [symbol.supplier.ref.base for symbol in fault.symbols if symbol.supplier and symbol.supplier.ref]
        file = analysis.store.find(fault.file.path)
        yield from named or (file.linkage.needed if file else ())


class _Audit:
    """Compares files with their records, reading each record and hashing each file at most once."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._tree = analysis.tree
        self.skipped: list[Skipped] = []
        self._records: dict[Package, dict[str, RecordedFile]] = {}
        self._texts: dict[Package, str] = {}
        self._hashes: dict[str, str | None] = {}

    def explain(self, fault: Fault, use: Use) -> Damage | None:
        """The damage that is the cause of a loader's fault."""
        if isinstance(fault, MissingLibrary):
            return self._lost_library(fault, use)
        if isinstance(fault, Unreadable) and self._tree.stat(fault.file.path) is None:
            return self._gone(fault.file.path, use)
        is_broken = isinstance(fault, Unreadable) and issubclass(fault.error, DamagedError)
        damage = self._changed(use, hashing=True) if is_broken or isinstance(fault, Foreign) else None
        if damage and isinstance(fault, Unreadable):
            return replace(damage, flaw=_FLAWS.get(fault.error, Flaw.CORRUPT), reason=fault.reason)
        return damage and replace(damage, flaw=Flaw.FOREIGN)

    def inspect(self, use: Use, *, is_module: bool, suspect: bool) -> Damage | None:
        """How a file that the loader accepts differs from its record."""
        file = self._analysis.store.find(use.file.path) if use.file.package else None
        if file is None:
            return None
        flaw = None
        if is_module and not file.is_extension:
            flaw = Flaw.NO_INITIALIZER
        elif file.header.kind == "library" and file.header.format == "elf" and file.fact(_is_hollow):
            flaw = Flaw.NO_DYNAMIC_TABLE
        damage = self._changed(use, hashing=suspect or flaw is not None)
        if damage is None:
            return None
        if damage.rival and suspect:
            flaw = flaw or Flaw.LACKS_SYMBOLS
        elif damage.size == damage.recorded and not damage.rival and _has_blank_code(file):
            flaw = flaw or Flaw.ZEROED_CODE
        package = damage.use.file.package
        if package and package.conda_record and not (flaw or damage.rival):
            return None  # Conda writes the environment's path into files as it installs them.
        return replace(damage, flaw=flaw, suspect=suspect)

    def absent(self, absence: Absence, module: str) -> Iterator[Damage]:
        """The extension that an import does not find, or those of a package whose whole folder is gone."""
        last = absence.site
        site = f"{self._analysis.ref(last.path).name}:{last.line}" if last and last.line else None
        below = absence.module.replace(".", "/")
        for path in (path for path in self._owners if below in path):
            stem = posixpath.join(self._owners[path][0].location, below)
            if path.startswith((f"{stem}.", f"{stem}/")) and "/" not in path[len(stem) :].partition(".")[2]:
                ref = self._analysis.ref(path)
                use = Use(file=ref, root=ref, reach=absence.reach, module=module, site=site)
                if damage := self._gone(path, use):
                    yield damage

    def lost_sources(self, trace: ImportTrace) -> Iterator[Damage]:
        """The Python files that an import needs, that a record lists, and that are gone.

        A package that has lost its `__init__.py` still imports, as an empty namespace, if any folder of it is left.
        """
        for module in dict.fromkeys((trace.module, *(absence.module for absence in trace.absent))):
            parts = module.split(".")
            owners = (self._module_owners.get(".".join(parts[:length])) for length in range(len(parts), 0, -1))
            package = next(filter(None, owners), None)
            if package is None or not package.metadata:
                continue
            stem = posixpath.join(package.location, *parts)
            sources = (f"{stem}/__init__.py", f"{stem}.py")
            tree = self._tree
            if any(tree.stat(path) or tree.stat(f"{path}c") or tree.is_forbidden(path) for path in sources):
                continue
            for path in sources:
                if (recorded := self._record(package, path).size) is not None:
                    ref = replace(self._analysis.ref(path), package=package)
                    use = Use(file=ref, root=ref, reach=Reach.REQUIRED, module=trace.module)
                    yield Damage(use=use, recorded=recorded, flaw=Flaw.GONE)

    @cached_property
    def _module_owners(self) -> dict[str, Package]:
        return {module: package for package in reversed(self._analysis.context.packages) for module in package.modules}

    def _lost_library(self, fault: MissingLibrary, use: Use) -> Damage | None:
        name = posixpath.basename(fault.name)
        folders = {self._tree.resolve(look.folder) for look in fault.looked}
        for path in self._by_name.get(name, ()):
            # A package may open its own libraries by path, ahead of the files that need them.
            in_reach = use.package in self._owners[path] or self._tree.resolve(posixpath.dirname(path)) in folders
            if in_reach and (damage := self._gone(path, use)):
                return damage
        return None

    def _gone(self, path: str, use: Use) -> Damage | None:
        packages = self._owners.get(path)
        if not packages or self._tree.stat(path) is not None:
            return None
        if self._tree.is_forbidden(path):  # It may well be there.
            self.skipped.append(Skipped(file=self._analysis.ref(path).name, reason="permission denied", blocking=True))
            return None
        if not (packages[0].metadata or packages[0].conda_record):
            return None  # A broken link among loose modules: no record says that anything was there.
        ref = replace(self._analysis.ref(path), package=packages[0])
        recorded = self._record(packages[0], path).size
        rival = next(iter(packages[1:]), None)
        return Damage(use=replace(use, file=ref), recorded=recorded, flaw=Flaw.GONE, rival=rival)

    def _changed(self, use: Use, *, hashing: bool) -> Damage | None:
        path = use.file.path if use.file.path in self._owners else self._tree.resolve(use.file.path)
        packages, stat = self._owners.get(path, []), self._tree.stat(path)
        if stat is None or not packages:
            return None
        hashing = hashing or stat.size <= _MAX_ALWAYS_HASHED or len(packages) > 1
        if all(self._plainly_intact(package, path, stat.size, hashing=hashing) for package in packages):
            return None
        records = {package: record for package in packages if (record := self._record(package, path)).size is not None}
        matching = [
            package
            for package, record in records.items()
            if record.size == stat.size
            and not (hashing and record.sha256 and self._hash(path) not in (None, record.sha256))
        ]
        loser = next((package for package in records if package not in matching), None)
        if loser is None:
            return None
        use = replace(use, file=replace(use.file, package=loser))
        return Damage(use=use, recorded=records[loser].size, size=stat.size, rival=next(iter(matching), None))

    def _plainly_intact(self, package: Package, path: str, size: int, *, hashing: bool) -> bool:
        """Finds the file's row as installers write it, which spares parsing thousands of others."""
        if package not in self._texts:
            text = None if package.conda_record else self._tree.read_text(f"{package.metadata}/RECORD")
            self._texts[package] = f"\n{text}\n"
        text, start = self._texts[package], f"\n{path.removeprefix(f'{package.location}/')},sha256="
        if (at := text.find(start)) < 0:
            return False
        digest, _, recorded = text[at + len(start) : text.index("\n", at + len(start))].strip().partition(",")
        if recorded != str(size) or not hashing:
            return recorded == str(size)
        return urlsafe_b64encode(bytes.fromhex(self._hash(path) or "")).decode().rstrip("=") == digest

    def _record(self, package: Package, path: str) -> RecordedFile:
        if package not in self._records:
            self._records[package] = {file.path: file for file in self._analysis.records.files(package)}
        return self._records[package].get(path) or RecordedFile(path=path)

    @cached_property
    def _owners(self) -> dict[str, list[Package]]:
        """The packages whose records list each native file."""
        owners: dict[str, list[Package]] = {}
        for package in dict.fromkeys(self._analysis.context.packages):
            for path in self._analysis.records.recorded_native_files(package):
                owners.setdefault(path, []).append(package)
        return owners

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self._owners:
            found.setdefault(posixpath.basename(path), []).append(path)
        return found

    def _hash(self, path: str) -> str | None:
        """The SHA-256 of a file, which may be too damaged to parse. None if it cannot be read."""
        store = self._analysis.store
        if path not in self._hashes:
            try:
                file = store.find(path)
                self._hashes[path] = file.fact(_hash_of_binary) if file else _hash_of(store.blob(path))
            except UnreadableError:
                return None
        return self._hashes[path]


def _hash_of(blob: Blob) -> str:
    digest = sha256()
    for offset in range(0, blob.size, _CHUNK):
        digest.update(blob.read(offset, _CHUNK))
    return digest.hexdigest()


@lasting
def _hash_of_binary(image: Image) -> str:
    return _hash_of(image.reader.blob)


@lasting
def _is_hollow(image: Image) -> bool:
    """A download that stopped after its space was set aside leaves a sound header and zeros for the rest."""
    return isinstance(image, ElfImage) and not image.file.dynamic


def _has_blank_code(file: NativeFile) -> bool:
    """Compilers pad code with traps or no-ops, never with whole pages of zeros."""
    try:
        spans = [(s.offset, s.size) for s in file.image.sections() if s.name == ".text"][:1]
        reader = file.image.reader
        return any(
            _BLANK_PAGE in reader.at_most(at, min(_CHUNK, offset + size - at))
            for offset, size in spans
            for at in range(offset, min(offset + size, reader.size), _CHUNK)
        )
    except UnreadableError:
        return False
