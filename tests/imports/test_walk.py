"""The import walk against the real interpreter, on packages with real extensions."""

import ctypes
import importlib.machinery
import json
import platform
import py_compile
import shutil
import subprocess
import sys
import sysconfig
import textwrap

import pytest

from tests.support.tools import compile_native
from willrun._imports import ImportWalker
from willrun._model.environment import Interpreter
from willrun._model.loads import Reach
from willrun._target.base import ImportPath
from willrun._tree import HostTree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")

NAMES = ("a", "b", "a_avx2", "pkg", "_C")
SOURCE = "#include <Python.h>\n" + "".join(
    f'static PyModuleDef d{name} = {{PyModuleDef_HEAD_INIT, "{name}"}};\n'
    f"PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModuleDef_Init(&d{name}); }}\n"
    for name in NAMES
)
ORACLE = """
import json, sys
sys.path.insert(0, sys.argv[1])
try:
    __import__(sys.argv[2])
    ok = True
except BaseException:
    ok = False
print(json.dumps([ok, [line.split()[-1] for line in open("/proc/self/maps") if sys.argv[1] in line]]))
"""
R, G, C = Reach.REQUIRED, Reach.GUARDED, Reach.CONDITIONAL


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return compile_native(SOURCE, tmp_path_factory.mktemp("native") / "any.so", f"-I{sysconfig.get_path('include')}")


class Site:
    def __init__(self, root, binary):
        self.root = root
        self.binary = binary

    def add(self, files):
        """Write source files; `None` stands for a native file."""
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                shutil.copy(self.binary, path)
            else:
                path.write_text(textwrap.dedent(text))
        return self

    def package(self, code, **modules):
        natives = dict.fromkeys(["pkg/a.so", "pkg/b.so", "pkg/a_avx2.so", "pkg/lib/libx.so"])
        return self.add({"pkg/__init__.py": code, **natives, **{f"pkg/{k}.py": v for k, v in modules.items()}})

    def walker(self, version=sys.version_info[:3], **options):
        suffixes = options.pop("suffixes", tuple(importlib.machinery.EXTENSION_SUFFIXES))
        python = Interpreter(executable=None, version=version, suffixes=suffixes, arch=platform.machine())
        return ImportWalker(ImportPath(tree=HostTree(), interpreter=python, folders=(str(self.root),), **options))

    def reaches(self, module="pkg", **options):
        return {self.short(load.path): load.reach for load in self.walker(**options).trace(module).loads}

    def short(self, path):
        return path and path.rpartition("/")[2].partition(".")[0]

    def really(self, module="pkg"):
        command = [sys.executable, "-ISB", "-c", ORACLE, self.root, module]
        ok, mapped = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        return ok, set(mapped)


@pytest.fixture
def site(tmp_path, binary):
    return Site(tmp_path.resolve(), binary)


def guarded(body, types="ImportError", handler="pass"):
    return f"try:\n    {body}\nexcept {types}:\n    {handler}\n"


OPEN = "import ctypes, os\nHERE = os.path.dirname(__file__)\n"
LIBX = "ctypes.CDLL(os.path.join(HERE, 'lib', 'libx.so'))"
COIN = "import time\ncoin = time.time() > 0\n"
CASES = {
    "plain": ("from . import a\nimport pkg.b as c", {"a": R, "b": R}),
    "one line": ("x = 1; from . import a\nif x: import pkg.b", {"a": R, "b": R}),
    "not code": ('"""\nimport pkg.a\n"""\n# import pkg.a\ndef f():\n    import pkg.a\n', {}),
    "name already bound": ("a = 1\nfrom . import a", {}),
    "class body": ("class K:\n    from . import a\n    def f(self):\n        from . import b", {"a": R}),
    "guard": (guarded("from . import a"), {"a": G}),
    "wrong guard": (guarded("import pkg.a", "ValueError"), {"a": R}),
    "guard for absence only": (guarded("import pkg.a", "ModuleNotFoundError"), {"a": R}),
    "raises again": (guarded("from . import a", handler="raise RuntimeError('no')"), {"a": R}),
    "exits": ("import sys\n" + guarded("from . import a", handler="sys.exit(1)"), {"a": R}),
    "fallback is absent": (guarded("from . import a", handler="import a"), {"a": R}),
    "suppress": ("import contextlib\nwith contextlib.suppress(ImportError):\n    from . import a", {"a": G}),
    "flag": ("ok = True\n" + guarded("import pkg.a", handler="ok = False") + "if not ok:\n    raise OSError", {"a": R}),
    "saved error": (
        "e = None\n" + guarded("import pkg.a", "ImportError as x", "e = x") + "if e is not None:\n    raise e",
        {"a": R},
    ),
    "handler": (guarded("from . import a_avx2", handler="from . import a"), {"a_avx2": G, "a": C}),
    "handler shares an import": (guarded("import pkg.a, pkg.b", handler="import pkg.b"), {"a": G, "b": R}),
    "nested function": ("x = 1\ndef f():\n    def g():\n        import pkg.a\n    g()\nf()", {"a": R}),
    "much work before a library": (
        OPEN + "def step(n):\n    return n + 1\ndef f():\n    n = 0\n    for _ in " + str([0] * 200) + ":\n"
        f"        n = step(n)\n    g()\ndef g():\n    {LIBX}\nf()",
        {"libx": R},
    ),
    "a call repeats a guarded import": (
        guarded("from . import uses_a") + "def f():\n    from .uses_a import a\nf()",
        {"a": R},
    ),
    "handler runs": (guarded("import nowhere, pkg.a", handler="import pkg.b"), {"b": R}),
    "upgrade": (guarded("from . import uses_a") + "from . import uses_a", {"a": R}),
    "dead": (
        "import sys, os\nfrom typing import TYPE_CHECKING\nOLD = sys.version_info < (3, 4)\n"
        "if TYPE_CHECKING or OLD or os.name == 'nt' or __name__ == '__main__':\n    import pkg.a\n"
        "elif sys.platform.startswith('linux') and not os.getenv('NEVER_SET'):\n    import pkg.b",
        {"b": R},
    ),
    "find_spec": (
        "from importlib.util import find_spec as f\nif f('nowhere'): import pkg.a\nif f('pkg.b'): import pkg.b",
        {"b": R},
    ),
    "unsettled": (COIN + "if coin:\n    import pkg.a, pkg.b\nelse:\n    import pkg.uses_a", {"a": R, "b": C}),
    "global set in a handler": (
        "on = True\ndef f():\n    global on\n    try:\n        import pkg.a\n    except ImportError:\n"
        "        on = False\nf()\nif on:\n    import pkg.b",
        {"a": G, "b": C},
    ),
    "attribute set in a handler": (
        "class K:\n    def __init__(self):\n        self.on = True\n        try:\n            import pkg.a\n"
        "        except ImportError:\n            self.on = False\nif K().on:\n    import pkg.b",
        {"a": G, "b": C},
    ),
    "early return": (COIN + "def f():\n    if coin:\n        return\n    import pkg.a\nf()", {"a": C}),
    "call": ("from .helper import load\nload('a')", {"a": R}),
    "loop": ("for n in ('a', 'b'):\n    __import__(f'{__name__}.{n}')", {"a": R, "b": R}),
    "many calls": ("from .helper import load\n" + "load('uses_a')\n" * 50 + "load('b')", {"a": R, "b": R}),
    "docstrings for extensions": (
        "def doc(place, name, text):\n    __import__(place)\n"
        + "".join(f'doc("pkg.{name}", "f",\n    """Text.""")\n' for name in "aab"),
        {"a": R, "b": R},
    ),
    "first that works": (
        "for n in ('c', 'a'):\n    try:\n        __import__('pkg.' + n)\n        break\n"
        "    except ImportError:\n        pass\nelse:\n    raise ImportError",
        {"a": R},
    ),
    "constructor": (
        "class K:\n    def __init__(self):\n        self.go()\n    def go(self):\n        import pkg.a\nk = K()",
        {"a": R},
    ),
    "lazy": ("def __getattr__(name):\n    import pkg.a\nf = lambda: __import__('pkg.b')", {}),
    "library": (OPEN + LIBX, {"libx": R}),
    "library guard": (OPEN + guarded(LIBX, "OSError"), {"libx": G}),
    "library wrong guard": (OPEN + guarded(LIBX), {"libx": R}),
    "library retried": (OPEN + guarded(LIBX, "OSError", LIBX), {"libx": R}),
    "library sought elsewhere": (
        OPEN + "import sys\ndef f():\n    try:\n        return " + LIBX + "\n    except OSError:\n"
        "        for p in sys.argv[9:]:\n            return ctypes.CDLL(p)\n        raise\nf()",
        {"libx": R},
    ),
    "library among candidates": (
        OPEN + "import sys\ndef f():\n    paths = [d + '/lib/libx.so' for d in (HERE, sys.base_prefix)]\n"
        "    ok = False\n    for p in [p for p in paths if os.path.exists(p)]:\n        try:\n"
        "            ctypes.CDLL(p)\n            ok = True\n            break\n        except OSError:\n"
        "            continue\n    if not ok:\n        raise ValueError\nf()",
        {"libx": R},
    ),
    "library found by the system": (
        "import ctypes.util\npath = ctypes.util.find_library('m')\nif not path:\n    raise ImportError\n"
        "ctypes.cdll.LoadLibrary(path)",
        {},
    ),
    "library named for the machine": (
        OPEN + guarded("from platform import machine\n    " + LIBX, "(ImportError, OSError)"),
        {"libx": G},
    ),
    "check that no handler catches": (
        COIN + guarded("if not coin:\n        raise RuntimeError\n    import pkg.a"),
        {"a": G},
    ),
    "check that a handler catches": (
        COIN + guarded("if not coin:\n        raise ImportError\n    import pkg.a"),
        {"a": C},
    ),
    "plugins": (
        OPEN + "for d, _, names in os.walk(HERE + '/lib'):\n    for n in names:\n        ctypes.CDLL(f'{d}/{n}')",
        {"libx": R},
    ),
    "converted error": (guarded("from . import converts"), {"libx": G}),
    "pathlib": (
        "import ctypes, pathlib\nctypes.cdll.LoadLibrary(str(pathlib.Path(__file__).parent / 'lib' / 'libx.so'))",
        {"libx": R},
    ),
    "computed path": (
        "import ctypes, importlib.resources as r\nctypes.CDLL(str(r.files('pkg') / 'lib' / ('lib%s.so' % 'x')))",
        {"libx": R},
    ),
    "proxy": (
        OPEN + f"class P:\n    def __getattr__(self, name):\n        return getattr({LIBX}, name)\n"
        "lib = P()\nlib.PyInit_a.restype = None",
        {"libx": R},
    ),
    "search path": (OPEN + "import sys\nsys.path.insert(0, HERE)\nimport a", {"a": R}),
}
HELPERS = {
    "uses_a": "from . import a",
    "helper": "import importlib\ndef load(name):\n    return importlib.import_module('.' + name, __package__)",
    "converts": OPEN + guarded(LIBX, "OSError", "raise ImportError"),
}


@pytest.mark.parametrize("case", CASES)
def test_reach_agrees_with_the_interpreter(site, case):
    code, expected = CASES[case]
    trace = site.package(code, **HELPERS).walker().trace("pkg")
    assert {site.short(load.path): load.reach for load in trace.loads} == expected
    assert not trace.absent
    ok, mapped = site.really()
    assert ok
    assert {load.path for load in trace.loads if load.reach < C} <= mapped <= {load.path for load in trace.loads}
    for load in trace.loads:
        if load.reach < C:
            with open(load.path, "wb") as file:
                file.write(b"broken")
            assert site.really()[0] == (load.reach is G)
            shutil.copy(site.binary, load.path)


def test_a_system_library_leaves_an_import_handler_idle(site):
    site.package(OPEN + guarded("ctypes.CDLL('libc.so.6')\n    import pkg.a", handler="import pkg.b"))
    assert site.reaches() == {None: R, "a": G, "b": C}
    assert site.really() == (True, {f"{site.root}/pkg/a.so"})


def test_order_chain_and_scope(site):
    site.package(OPEN + "from . import uses_a\n" + LIBX[:-1] + ", ctypes.RTLD_GLOBAL)\nimport pkg.b", **HELPERS)
    loads = site.walker().trace("pkg").loads
    assert [(site.short(each.path), each.global_scope) for each in loads] == [
        ("a", False),
        ("libx", True),
        ("b", False),
    ]
    assert (site.short(loads[0].site.path), loads[0].site.line) == ("uses_a", 1)


def test_dlopen_flags(site):
    code = f"import sys\nold = sys.getdlopenflags()\nsys.setdlopenflags(old | {ctypes.RTLD_GLOBAL})\nimport pkg.a\n"
    site.package(code + "sys.setdlopenflags(old)\nimport pkg.b")
    assert [load.global_scope for load in site.walker().trace("pkg").loads] == [True, False]


def test_a_choice_of_builds_is_as_sure_as_the_code_that_picks(site):
    site.package(COIN + "if coin:\n    from . import a_avx2\nelse:\n    from . import a")
    loads = site.walker().trace("pkg").loads
    assert [(load.reach, len(load.alternatives)) for load in loads] == [(R, 2), (R, 2)]
    site.package(guarded("from . import a_avx2", handler="from . import a"))
    assert [load.alternatives for load in site.walker().trace("pkg").loads] == [(), ()]


def test_builds_behind_a_computed_library_name(site):
    code = OPEN + "import time\nctypes.CDLL(f'{HERE}/libq_cuda{time.time()}.so')"
    site.add({"pkg/__init__.py": code, "pkg/libq_cuda118.so": None, "pkg/libq_cuda121.so": None, "pkg/libz.so": None})
    assert [len(load.alternatives) for load in site.walker().trace("pkg").loads] == [2, 2]


def test_libraries_listed_in_a_settings_file(site):
    code = OPEN + "import json\nwith open(HERE + '/s.json') as f:\n    s = json.load(f)\n"
    site.package(code + "for n in s['libs']:\n    ctypes.CDLL(f'{HERE}/lib/{n}.so')")
    site.add({"pkg/s.json": '{"libs": ["libx"]}'})
    assert site.reaches() == {"libx": R}
    assert len(site.really()[1]) == 1


def test_star_namespace_and_bytecode(site):
    site.add({"ns/p/__init__.py": "__all__ = ['a']", "ns/p/a.so": None, "ns/p/b.so": None, "old.py": ""})
    site.add({"top.py": "import old\nfrom ns.p import *"})
    py_compile.compile(site.root / "old.py", site.root / "old.pyc")
    (site.root / "old.py").unlink()
    trace = site.walker().trace("top")
    assert (not trace.absent, {load.path for load in trace.loads}) == site.really("top")
    assert len(trace.loads) == 1


def test_a_package_that_imports_its_own_name_again(site):
    code = "import sys, importlib\nsys.path.insert(0, __path__[0])\nsys.modules.pop('pkg')\n"
    site.add({"pkg/__init__.py": code + "importlib.import_module('pkg')", "pkg/pkg.so": None})
    assert site.reaches() == {"pkg": R}
    assert site.really() == (True, {f"{site.root}/pkg/pkg.so"})


def test_a_foreign_suffix_fails_the_import(site):
    code = guarded("import pkg.a", handler="import pkg.b")
    site.add({"pkg/__init__.py": code, "pkg/a.cpython-27-x86_64-linux-gnu.so": None, "pkg/b.so": None})
    assert [(load.foreign, load.reach) for load in site.walker().trace("pkg").loads] == [(True, G), (False, R)]
    assert site.really() == (True, {f"{site.root}/pkg/b.so"})
    assert site.reaches(suffixes=()) == {"a": G, "b": C}


def test_absence_does_not_hide_later_loads(site):
    trace = site.package("import json, nowhere\n" + guarded("import optional") + "import pkg.a").walker().trace("pkg")
    assert [each.module for each in trace.absent] == ["nowhere"]
    assert [load.reach for load in trace.loads] == [R]
    assert not site.walker().trace("nowhere").found


def test_python_2_imports_siblings_first(site):
    site.package("print 'hello'\nimport a")
    assert site.reaches(version=(2, 7)) == {"a": R}
    site.package("from __future__ import absolute_import\nimport a")
    assert site.reaches(version=(2, 7)) == {}


def test_redirects_and_variables(site):
    site.add({"src/inner/__init__.py": "import os\nif os.environ.get('X') == '1': from . import a"})
    site.add({"src/inner/a.so": None})
    redirects = {"pkg": f"{site.root}/src/inner"}
    assert site.reaches(redirects=redirects, variables={"X": "1"}) == {"a": R}
    assert site.reaches(redirects=redirects) == {}


def test_a_swallowed_but_vital_library_is_required(site):
    code = OPEN + guarded("ctypes.CDLL(HERE + '/_C.so')", "OSError")
    site.add({"torchvision/__init__.py": code, "torchvision/_C.so": None, "user.py": guarded("import torchvision", "")})
    assert site.reaches("torchvision") == {"_C": R}
    assert site.reaches("user") == {"_C": G}


def test_cimported_siblings(site):
    strings = 'const char *s[] = {"cython_runtime", "does not export expected C function", "pkg.b", "pkg.a_avx2"};'
    site.package("from . import a").add({"pkg/b.pxd": ""})
    compile_native(strings, site.root / "pkg/a.so")
    assert site.reaches() == {"a": R, "b": R, "a_avx2": C}


@pytest.mark.parametrize("cimported", [False, True])
def test_cython_tells_an_import_statement_from_a_cimport(site, cimported):
    name = "pkg.a_longer_name"
    texts = ("cython_runtime", "does not export expected C function", name, "one", "two")
    # Cython keeps Python's strings in arrays. A cimport leaves a literal.
    arrays = "".join(f'const char s{n}[] __attribute__((aligned(32))) = "{text}";' for n, text in enumerate(texts * 2))
    literals = f"const char *s[] = {{{', '.join(map(json.dumps, texts))}}};"
    site.package("from . import a").add({"pkg/a_longer_name.pxd": "", "pkg/a_longer_name.so": None})
    compile_native(literals if cimported else arrays, site.root / "pkg/a.so")
    assert (site.reaches()["a_longer_name"] == R) == cimported


def test_default_imports(site):
    site.add({"pkg/__init__.py": "", "pkg/_C.so": None, "pkg/Image.py": "from . import _C", "pkg/__main__.py": ""})
    site.add({"pkg/tests/__init__.py": "", "pure/__init__.py": "", "pure/part.py": ""})
    assert site.walker().default_imports("pkg") == ("pkg", "pkg.Image")
    assert site.walker().default_imports("pure") == ("pure",)
    assert site.add({"pkg/__init__.py": "from . import _C"}).walker().default_imports("pkg") == ("pkg",)


def test_default_imports_leave_out_extras(site):
    native = "from . import _C\n"
    site.add({"pkg/__init__.py": "", "pkg/_C.so": None, "pkg/core.py": native, "pkg/plain.py": ""})
    site.add({"pkg/qt.py": native + "import nowhere", "pkg/tk.py": native + OPEN + "ctypes.CDLL('libnowhere.so.1')"})
    site.add({"pkg/fast.py": native + guarded("import nowhere")})
    working = [name for name in ("pkg.core", "pkg.fast", "pkg.plain", "pkg.qt", "pkg.tk") if all(site.really(name))]
    assert site.walker().default_imports("pkg") == ("pkg", *working) == ("pkg", "pkg.core", "pkg.fast")
    # What the package itself lacks is no extra: a wheel is often checked without its dependencies.
    site.add({"pkg/__init__.py": "import nowhere"})
    assert site.walker().default_imports("pkg") == ("pkg", "pkg.core", "pkg.fast", "pkg.qt")


def test_endless_code_ends(site):
    code = "def f(x):\n    import pkg.a\n    return f(x + x) + f(x + x)\nf('x')\nwhile True:\n    f('y')\nimport pkg.b"
    assert site.package(code).reaches() == {"a": R, "b": R}


def test_a_long_chain_of_modules(site):
    site.package("import pkg.m0", **{f"m{n}": f"import pkg.m{n + 1}" for n in range(150)}, m150="import pkg.a")
    assert site.reaches() == {"a": R}


def test_a_package_inside_itself_is_walked_once(site):
    site.package("from . import a, left, right")
    for name in ("left", "right"):
        (site.root / "pkg" / name).symlink_to(".")
    assert [site.short(load.path) for load in site.walker().trace("pkg").loads] == ["a"]
    site.package("import os\n__path__.append(os.path.dirname(__path__[0]))\nfrom . import a, pkg")
    assert [load.name for load in site.walker().trace("pkg").loads] == ["pkg.a"]
