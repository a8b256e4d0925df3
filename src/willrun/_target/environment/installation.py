"""What an interpreter's files say about it: version, prefixes, standard library and extension suffixes."""

import posixpath
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from willrun._model.environment import Interpreter
from willrun._model.errors import WillrunError
from willrun._target.environment import probe, windows
from willrun._target.environment.locating import PYTHON_NAME, has_python_name, link_chain, unwrap
from willrun._target.native import identify, peek, universal_archs
from willrun._target.system import System, join
from willrun._tree import Kind, Tree
from willrun._tree.paths import is_overlong

NEWEST_KNOWN = (3, 14)
"""A later Python may try suffixes that its files do not show, so it is asked where it can be."""
LIBRARY_NAME = re.compile(r"(?:python|pypy)(\d)\.(\d+)(t?)$")
_ENTRY_POINTS = re.compile(rb"Py_(?:Bytes|Unix)?Main\0|_Py_UnixMain\0|pypy_main_startup")


@dataclass(frozen=True, kw_only=True)
class Installation:
    """A Python interpreter with its prefixes and standard library, in the system that it would run in."""

    system: System
    entry: str
    """The path that starts it. For a venv that is the link inside the venv."""
    interpreter: Interpreter
    prefix: str
    base_prefix: str
    library: str
    """The folder that holds `os.py`."""
    is_virtual: bool
    sees_base: bool
    """Whether the base's site-packages and the user's are on the path."""
    config: dict[str, str]
    """`pyvenv.cfg`."""

    def folders(self) -> list[str]:
        """The folders that it cannot start without."""
        starts = link_chain(self.system.tree, self.entry)
        if home := self.config.get("home"):
            starts.append(join("/", home, "python"))
        prefixes = [join(path, "../..") for path in starts]
        aliases = [prefix for prefix in prefixes if self.system.tree.resolve(prefix) == self.base_prefix]
        links = [path for path in starts if not path.startswith(("/usr/", "/bin/", "/etc/"))]
        return [self.prefix, self.base_prefix, *aliases, *links]


def _venv_config(tree: Tree, entry: str) -> tuple[str | None, dict[str, str]]:
    for folder in (join(entry, ".."), join(entry, "../..")):
        if (text := tree.read_text(join(folder, "pyvenv.cfg"))) is not None:
            pairs = (line.partition("=") for line in text.splitlines() if "=" in line and not is_overlong(line))
            config = {key.strip().lower(): value.strip() for key, _, value in pairs}
            # uv and virtualenv have their own name for it.
            config["version"] = config.get("version") or config.get("version_info", "")
            return join(entry, "../.."), config
    return None, {}


def _sees_base(config: dict[str, str]) -> bool:
    return config.get("include-system-site-packages", "true").lower() == "true"


def _standard_libraries(tree: Tree, prefix: str) -> list[str]:
    """The standard libraries under a prefix. Links such as conda's `python3.1` are aliases, and do not count."""
    found = [
        join(prefix, lib, name)
        for lib in ("lib", "lib64")
        for name, kind in sorted(tree.entries(join(prefix, lib)).items())
        if kind is Kind.DIRECTORY and LIBRARY_NAME.match(name)
    ]
    found = [path for path in found if any(tree.stat(f"{path}/{name}") for name in ("os.py", "os.pyc"))]
    return list({tree.resolve(path): path for path in reversed(found)}.values())[::-1]


def _version_of(library: str) -> tuple[int, ...]:
    match = LIBRARY_NAME.search(library)
    return (int(match[1]), int(match[2])) if match else ()


def _versioned_name(tree: Tree, program: str) -> str:
    """The program's most specific name: `python3.11` where `python` is a hard link to it or a copy of it."""
    folder, name = posixpath.split(program)
    if not re.search(r"\d\.\d", name) and (stat := tree.stat(program)):
        for other in sorted(tree.entries(folder)):
            if other.startswith("py") and re.search(r"\d\.\d", other) and has_python_name(other):
                twin = tree.stat(join(folder, other))
                if twin and twin.size == stat.size and peek(tree, join(folder, other)) == peek(tree, program):
                    return other
    return name


def _candidate_libraries(system: System, program: str, config: dict[str, str]) -> list[str]:
    """The standard libraries that Python's search for its home could end at, nearest first."""
    tree = system.tree
    if home := system.variables.get("PYTHONHOME"):
        found = _standard_libraries(tree, system.absolute(home.partition(":")[0]))
        if not found:
            raise WillrunError(f"PYTHONHOME names {home}, which holds no standard library, so Python cannot start")
        return found
    found = []
    for folder in filter(None, (posixpath.dirname(program), config.get("home"))):
        folder = tree.resolve(join("/", folder))
        while folder != "/":
            found += _standard_libraries(tree, folder)
            folder = posixpath.dirname(folder)
    return list(dict.fromkeys(found))


def _matching_libraries(libraries: list[str], name: str, config: dict[str, str]) -> list[str]:
    """The standard libraries that fit the program's name, in the nearest prefix that has one."""
    named = PYTHON_NAME.match(name)
    wanted = tuple(int(part) for part in named.group(1, 2) if part) if named else ()
    if len(wanted) < 2 and (stated := re.match(r"(\d+)\.(\d+)", config.get("version", ""))):
        wanted = (int(stated[1]), int(stated[2]))
    fits = [path for path in libraries if _version_of(path)[: len(wanted)] == wanted]
    fits = [path for path in fits if join(path, "../..") == join(fits[0], "../..")]
    threaded = named is not None and "t" in named[3]
    return [path for path in fits if path.endswith("t") == threaded] or fits


def _own_suffixes(tree: Tree, library: str, arch: str | None, debug: bool) -> list[str]:
    """The tagged suffixes in use in a standard library. Debian keeps several processors and debug builds in one."""
    found = {name[name.index(".") :] for name in tree.entries(f"{library}/lib-dynload") if ".cpython-" in name}
    found = {suffix for suffix in found if suffix.endswith(".so")}
    if not found:
        for name in tree.entries(library):
            if name.startswith("_sysconfigdata") and name.endswith(".py"):
                text = tree.read_text(f"{library}/{name}") or ""
                found.update(re.findall(r"""EXT_SUFFIX['"]: ['"](\.[\w.-]+)""", text))
    found = {suffix for suffix in found if bool(re.search(r"-\d+t?d", suffix)) == debug} or found
    return sorted({suffix for suffix in found if arch and arch in suffix} or found)


def _suffixes(tree: Tree, library: str, own: str | None) -> tuple[str, ...]:
    version = _version_of(library)
    if version < (3,):
        # Debian's Python 2 tries a name with the processor in it first.
        triplets = [name[5:] for name in tree.entries(library) if re.match(r"plat-\w+-linux-gnu\w*$", name)]
        return (*(f".{triplet}.so" for triplet in triplets[:1]), ".so", "module.so")
    if own is None:
        return ()
    if "pypy" in own:
        return (own,)
    release = re.sub(r"(-\d+t?)d", r"\1", own) if version >= (3, 8) else own
    return tuple(dict.fromkeys((own, release, ".abi3.so", ".so")))


def _full_version(tree: Tree, library: str, config: dict[str, str]) -> tuple[int, ...]:
    version = _version_of(library)
    start = rf"{version[0]}\.{version[1]}\.(\d{{1,9}})"
    for flags in ("", "m"):
        header = join(library, "../../include", posixpath.basename(library) + flags, "patchlevel.h")
        if match := re.search(rf'PY_VERSION\s+"{start}', tree.read_text(header) or ""):
            return (*version, int(match[1]))
    match = re.match(start, config.get("version", ""))
    return (*version, int(match[1])) if match else version


def _on_windows(
    system: System, entry: str, arch: str | None, answer: Callable[[], probe.Answer | None]
) -> Installation:
    tree = system.tree
    venv, config = _venv_config(tree, entry)
    home = windows.home_of(tree, tree.resolve(entry), config)
    if home is None and sys.platform == "win32" and tree.is_host:
        reply = answer()
        if reply is None:
            lost = "Python's own files"
            if "home" in config:
                lost = f"the Python that it was made from, in {config['home']}"
            raise WillrunError(f"{entry}: does not start, and cannot find {lost}")
        home = reply.prefix if reply.prefix != venv else None
    interpreter = windows.describe(tree, entry, arch, venv, home, config)
    prefix = venv or home
    if interpreter is None or prefix is None:
        raise WillrunError(f"{entry}: found no standard library for it, so it is not a working Python interpreter")
    return Installation(
        system=system,
        entry=entry,
        interpreter=interpreter,
        prefix=prefix,
        base_prefix=home or prefix,
        library=windows.below(tree, home or prefix, "Lib"),
        is_virtual=venv is not None,
        sees_base=_sees_base(config),
        config=config,
    )


def read_installation(system: System, path: str) -> Installation:
    """Describe the interpreter at a path. It is started only if it is local and its files leave a doubt."""
    system, entry = unwrap(system, path)
    tree = system.tree
    program = tree.resolve(entry)
    platform, arch = identify(peek(tree, program)) or ("linux", None)
    if not has_python_name(program) and not _ENTRY_POINTS.search(peek(tree, program, 2 << 20)):
        raise WillrunError(f"{path}: not a Python interpreter")

    @cache
    def answer() -> probe.Answer | None:
        # Another system's program is left alone, even where Wine or WSL would start it.
        same_system = platform == sys.platform or {platform, sys.platform}.isdisjoint({"win32", "darwin"})
        try:
            return probe.ask(entry, system.variables) if tree.is_host and same_system else None
        except WillrunError:
            return None

    if platform == "win32":
        return _on_windows(system, entry, arch, answer)
    # A universal program runs as the Mac's own processor if it can, so only a lone slice settles the matter.
    if platform == "darwin" and arch is None and len(slices := universal_archs(peek(tree, program))) == 1:
        arch = slices[0]
    venv, config = _venv_config(tree, entry)
    name = _versioned_name(tree, program)
    libraries = _matching_libraries(_candidate_libraries(system, program, config), name, config)
    if len(libraries) != 1 and (reply := answer()):
        known = [*libraries, *_standard_libraries(tree, tree.resolve(reply.prefix))]
        libraries = _matching_libraries(
            known, "python{}.{}".format(*reply.version) + "t" * ("t-" in reply.suffixes[0]), {}
        )
    if not libraries:
        raise WillrunError(f"{path}: found no standard library for it, so it is not a working Python interpreter")
    library = libraries[-1]
    sees_base = _sees_base(config)
    stdlib = []
    # virtualenv before 20 copies a part of the standard library, and notes where the rest is.
    if (origin := tree.read_text(f"{library}/orig-prefix.txt")) and not is_overlong(origin):
        venv, sees_base = join(library, "../.."), not tree.stat(f"{library}/no-global-site-packages.txt")
        stdlib.append(library)
        originals = _matching_libraries(_standard_libraries(tree, origin.strip()), posixpath.basename(library), {})
        library = originals[0] if originals else library
    extras = [name for name in sorted(tree.entries(library)) if name.startswith("plat-") or name == "lib-tk"]
    stdlib += [library, *(f"{library}/{extra}" for extra in (*extras, "lib-dynload"))]

    version = _full_version(tree, library, config)
    own = _own_suffixes(tree, library, arch, debug=re.search(r"\dt?d", name) is not None)
    suffixes = _suffixes(tree, library, own[0] if own else None)
    if version >= (3,) and (len(own) != 1 or version[:2] > NEWEST_KNOWN) and (reply := answer()):
        version, suffixes = reply.version, reply.suffixes
    base_prefix = join(library, "../..")
    interpreter = Interpreter(
        executable=program,
        version=version,
        suffixes=suffixes,
        platform=platform,
        arch=arch,
        prefix=venv or base_prefix,
        entry=entry,
        stdlib=tuple(filter(tree.is_dir, dict.fromkeys(stdlib))),
    )
    return Installation(
        system=system,
        entry=entry,
        interpreter=interpreter,
        prefix=venv or base_prefix,
        base_prefix=base_prefix,
        library=library,
        is_virtual=venv is not None,
        sees_base=sees_base,
        config=config,
    )
