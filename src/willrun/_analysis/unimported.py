"""Judges the native files that no import loads: those that the user names, and packages' optional parts."""

import posixpath
import re
from collections.abc import Sequence

from willrun._analysis.analysis import Analysis
from willrun._analysis.loading import LoadSimulator
from willrun._analysis.prebuilt import builds_for_other_systems, packer_of
from willrun._binary.store import NativeFile
from willrun._knowledge.frameworks import Cache, framework_of
from willrun._knowledge.import_quirks import QT_PLUGIN
from willrun._knowledge.variants import variant_groups
from willrun._loader.process import Process
from willrun._model.environment import Package, canonical
from willrun._model.findings import Skipped
from willrun._model.loads import Load, Reach
from willrun._model.usage import FileRef

_TEST_PROGRAM = re.compile(r"/tests?/[^/.]+\Z")
_MAX_CACHED_FILES = 200
"""Theano keeps thousands of modules. They are all compiled alike."""


def without_test_programs(paths: Sequence[str]) -> list[str]:
    """The paths without a package's test programs, which no user starts. torch ships over a hundred."""
    return [path for path in paths if not _TEST_PROGRAM.search(path)]


class UnimportedFiles:
    """Loads the files that no import has. `home` is the process that importing their package leaves behind."""

    def __init__(self, analysis: Analysis, simulator: LoadSimulator) -> None:
        self._analysis = analysis
        self._simulator = simulator

    def judge_files(self, paths: Sequence[str], home: Process | None, *, named: bool) -> None:
        """Load those of the files that are not loaded yet. `named` files are the target itself, so they must load."""
        simulator, store = self._simulator, self._analysis.store
        files = self._readable(paths if named else without_test_programs(paths), named=named)
        in_use = any(file in simulator.seen for file in files.values())
        if not named and not in_use and (foreign := self._foreign_file(files)):
            load = Load(kind="extension", path=foreign, name=foreign, reach=Reach.REQUIRED, foreign=True)
            simulator.load(simulator.python.fork(), load, None)
            return
        spare = builds_for_other_systems(files, self._simulator.python.search) if named else set()
        files = {path: file for path, file in files.items() if path not in spare}
        needed = {name for file in files.values() for name in file.linkage.needed}
        groups = variant_groups(list(files))
        system_folders = self._system_folders(paths) if named and self._analysis.target.named_folder else ()

        def order(path: str) -> tuple[bool, bool]:
            # A library that another one needs is judged in that one's context.
            file = files[path]
            is_needed = posixpath.basename(path) in needed or file.linkage.soname in needed
            return is_needed, not (file.is_extension or path.endswith(QT_PLUGIN))

        for path in sorted(files, key=order):
            file, variants = files[path], groups.get(path, ())
            if file in simulator.seen or any(store.find(other) in simulator.seen for other in variants):
                continue
            if file.header.kind not in ("library", "program"):
                continue
            reach = Reach.REQUIRED if named else self._optional_reach(path, file, in_use=in_use)
            if file.header.kind == "library" and posixpath.dirname(path).startswith(system_folders):
                reach = Reach.UNUSED  # Below the system's libraries lie programs' plugins and private parts.
            if reach is None:
                continue
            if file.header.kind == "program":
                simulator.start(file, path, reach)
                if reach is Reach.REQUIRED and (packer := packer_of(file, paths)):
                    reason = f"it is packed by {packer}, and the code inside it was not read; check it before packing"
                    simulator.skipped.append(Skipped(file=self._analysis.ref(path).name, reason=reason, blocking=True))
            else:
                simulator.open_library(home, path, reach, variants)

    def _foreign_file(self, files: dict[str, NativeFile]) -> str | None:
        """The largest library of a package that is tagged for one platform, if none of them is for this one."""
        analysis = self._analysis
        system, arch = analysis.machine.system.os or "linux", self._simulator.python.search.platform.arch
        libraries = {path: file.header for path, file in files.items() if file.header.kind == "library"}
        package = analysis.ref(next(iter(libraries))).package if libraries else None
        if package is None or not package.modules or not package.tags or package.tags[0].endswith("-any"):
            return None
        if any(header.os == system and arch in header.archs for header in libraries.values()):
            return None
        return max(libraries, key=analysis.size)

    def judge_qt_plugins(self, home: Process, loaded: Sequence[FileRef]) -> None:
        """Load the platform plugin that goes with each of Qt's GUI libraries among the loaded files."""
        for package in dict.fromkeys(ref.package for ref in loaded if re.match(r"libQt\dGui", ref.base)):
            for path in self._analysis.records.native_files(package) if package else ():
                if path.endswith(f"/platforms/{QT_PLUGIN}"):
                    self._simulator.open_library(home, path, self._qt_plugin_reach())

    def _qt_plugin_reach(self) -> Reach:
        """It is needed where there is an X display and no other platform is chosen."""
        variables = self._analysis.target.imports.variables
        chosen = variables.get("QT_QPA_PLATFORM") or ("wayland" if variables.get("WAYLAND_DISPLAY") else "xcb")
        return Reach.REQUIRED if variables.get("DISPLAY") and chosen.startswith("xcb") else Reach.LATER

    def _was_asked_for(self, package: Package) -> bool:
        """Whether the user named a conda package when installing, rather than getting it as a dependency."""
        history = self._analysis.tree.read_text(f"{posixpath.dirname(package.conda_record or '')}/history")
        specs = " ".join(re.findall(r"(?m)^# (?:update|install) specs: (.*)", history or ""))
        return re.search(rf"""["':]{re.escape(package.name)}(?![\w.-])""", specs) is not None

    def judge_cache(self, package: Package, home: Process | None) -> None:
        """Load what the package compiled on an earlier run."""
        for path in _cached_binaries(self._analysis, package):
            if self._analysis.store.find(path):  # What a stopped build left behind is compiled again.
                self._analysis.files.add_cached(path, package)
                self._simulator.open_library(home, path, Reach.LATER)

    def _system_folders(self, paths: Sequence[str]) -> tuple[str, ...]:
        """Those of the loader's default folders that hold some of these files, each with a final slash."""
        resolve = self._analysis.tree.resolve
        defaults = set(map(resolve, self._simulator.python.search.platform.default_folders))
        return tuple(f"{folder}/" for folder in set(map(posixpath.dirname, paths)) if resolve(folder) in defaults)

    def _readable(self, paths: Sequence[str], *, named: bool) -> dict[str, NativeFile]:
        """The files that can be parsed. The others are loaded at once, so that the reason becomes a fault."""
        files = {}
        for path in paths:
            if file := self._analysis.store.find(path):
                files[path] = file
            elif path not in self._simulator.unreadable:
                self._simulator.open_library(None, path, Reach.REQUIRED if named else Reach.UNUSED)
        return files

    def _optional_reach(self, path: str, file: NativeFile, *, in_use: bool) -> Reach | None:
        """How much a package depends on a file; None if it is not to be judged."""
        analysis = self._analysis
        interpreter, package = analysis.target.imports.interpreter, analysis.ref(path).package
        if package is not None and package.conda_record and not package.modules:
            # Conda's native packages are there for others to link. Only their programs stand alone.
            if file.header.kind != "program" or not posixpath.dirname(path).endswith("/bin"):
                return None
            return Reach.UNUSED if interpreter.executable and not self._was_asked_for(package) else Reach.REQUIRED
        if path.endswith(f"/platforms/{QT_PLUGIN}"):
            return self._qt_plugin_reach()
        if file.is_extension:
            suffix = "." + posixpath.basename(path).partition(".")[2]
            return Reach.LATER if not interpreter.suffixes or suffix in interpreter.suffixes else None
        for_others = package is not None and not package.modules and file.header.kind == "library"
        # A wheel for any system brings a helper for each, and picks one as it runs.
        is_for_any = package is not None and any(tag.endswith("-any") for tag in package.tags)
        is_spare = is_for_any and file.header.os != (analysis.machine.system.os or "linux")
        return Reach.UNUSED if in_use or for_others or is_spare else Reach.LATER


def _cached_binaries(analysis: Analysis, package: Package) -> list[str]:
    cache = framework_of(canonical(package.name)).cache
    folder = _cache_folder(analysis, cache) if cache and analysis.target.uses_compile_caches else None
    if cache is None or folder is None:
        return []
    major, minor = (analysis.target.imports.interpreter.version or (r"\d", r"\d+"))[:2]
    own = re.compile(cache.for_python.format(major=major, minor=minor))
    any_python = re.compile(cache.for_python.format(major=r"\d", minor=r"\d+"))

    def enter(path: str) -> bool:
        name = path.rpartition("/")[2]
        return bool(own.fullmatch(name) or not any_python.fullmatch(name))

    paths = [path for path in analysis.tree.walk(folder, enter) if path.endswith(".so")]
    return sorted(paths, key=lambda path: "/tmp" in path[len(folder) :])[:_MAX_CACHED_FILES]


def _cache_folder(analysis: Analysis, cache: Cache) -> str | None:
    variables = analysis.target.imports.variables
    home = variables.get("HOME")
    if named := re.search(cache.pattern, variables.get(cache.variable, "")):
        folder = re.sub("^~", lambda _: home or "~", named[1].strip())
    elif cache.folder.startswith(".cache/") and variables.get("XDG_CACHE_HOME"):
        folder = variables["XDG_CACHE_HOME"] + cache.folder.removeprefix(".cache")
    else:
        folder = f"{home}/{cache.folder}" if home else ""
    return folder.rstrip("/") if folder.startswith("/") and folder.strip("/") else None
