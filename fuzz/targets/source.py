"""Python source: the scanner, the evaluation of what it outlines, and the names in a Cython extension."""

from collections.abc import Iterator
from pathlib import Path

from fuzz.targets._texts import tree_of
from willrun._imports import ImportWalker
from willrun._model.environment import Interpreter
from willrun._target.base import ImportPath

_PYTHON = Interpreter(executable=None, version=(3, 11, 7), suffixes=(".so",), arch="x86_64", prefix="/site")
_SOURCES = (
    """from . import a as b, sub
from .sub import *
import os.path, sys, ctypes
try:
    import missing
except (ImportError, OSError) as error:
    missing = None
else:
    raise SystemExit
finally:
    ok = not missing
if sys.version_info[:2] >= (3, 8) and os.name != 'nt' or os.environ.get("X", "1") in {"1": 2}: import pkg.a
elif sys.platform.startswith("win"): pass
""",
    """import ctypes, glob, os, json, pathlib
here = pathlib.Path(__file__).resolve().parent
names = [f"lib{n}.so" for n in ("x", "%s" % "y") if os.path.exists(here / n)] + glob.glob(str(here) + "/*.so")
for index, name in enumerate(sorted(names)):
    try:
        lib = ctypes.CDLL(os.path.join(here, name.replace("y", "x")), mode=ctypes.RTLD_GLOBAL | 2); break
    except OSError:
        continue
else:
    raise ImportError
with open(here / "c.json") as file:
    first, second = json.load(file)["a"]
lib.f.restype = {k: v for k, v in zip("ab", (1, 2))}.get(first)
""",
    '''import importlib, importlib.util, sys
class Base(object):
    """Text with 'quotes'."""
    import pkg.sub
    def __init__(self, name, *rest, flag=True, **more):
        self.name = name
    @property
    def module(self):
        global seen
        seen = importlib.import_module("." + self.name, __package__)
        return seen
class Loader(Base):
\tdef load(self): return self.module if self.name else __import__("pkg.a", fromlist=["x"])
def __getattr__(name):
    return importlib.import_module(f".{name}", __name__)
sys.modules["alias"] = Loader("a").load()
sys.path.insert(0, __path__[0]); __path__.append("/site")
spec = importlib.util.spec_from_file_location("m", "/site/pkg/a.so")
importlib.util.module_from_spec(spec)
while (found := importlib.util.find_spec("pkg.sub")):
    match found:
        case 1: print "old"; exit(1)
''',
    "from . import a\n\0cython_runtime\0pkg.libx\0numpy\0does not export expected C\0",
)


def seeds(scratch: Path) -> Iterator[bytes]:
    return (source.encode() for source in _SOURCES)


def run(data: bytes) -> None:
    files = {
        "site/pkg/__init__.py": data,
        "site/pkg/sub.py": b"from pkg import *\n__all__ = ['a']\nfrom . import a",
        "site/pkg/a.so": data,
        "site/pkg/libx.so": b"\x7fELF",
        "site/pkg/c.json": b'{"a": ["a", {"b": null}]}',
        "site/user.py": b"import pkg\nfrom pkg import lazy\npkg.other.call()",
        "site/other.py": b"import pkg as p\nfrom pkg import absent\nclass A(p.Base):\n def f(self, x=p.y): pass",
        "site/asker.py": b"import user as np\n" + data,
    }
    walker = ImportWalker(ImportPath(tree=tree_of(files), interpreter=_PYTHON, folders=("/site",)))
    for module in ("user", "other", "asker", *walker.default_imports("pkg")):
        walker.trace(module)
