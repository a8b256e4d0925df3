"""Missing modules, names and libraries that Python code looks up. The real import is the judge of each case."""

import subprocess
import sys

import pytest

from tests.support.cli import willrun
from tests.support.emulation import PYTHON_HEADERS
from tests.support.environments import install, make_venv, python_of, site_packages
from tests.support.index import LocalIndex
from tests.support.samples import extension
from tests.support.tools import compile_native

MISSING, MISMATCH, LIBRARY = "dependency-missing", "dependency-mismatch", "library-missing"


@pytest.fixture
def venv(tmp_path):
    return make_venv(tmp_path / "env")


def imports(venv, module, env=None):
    return subprocess.run([python_of(venv), "-B", "-c", f"import {module}"], capture_output=True, text=True, env=env)


def judged(venv, *flags, env=None):
    report = willrun("check", venv, "--json", *flags, env=env).json
    return report["verdict"], [(f["cause"], f["severity"]) for f in report["findings"] if f["severity"] != "note"]


def agrees(venv, cause, module="app", env=None):
    assert (imports(venv, module, env).returncode == 0) == (cause is None), imports(venv, module, env).stderr
    assert judged(venv, env=env) == (("fails", [(cause, "error")]) if cause else ("runs", []))


SWALLOWS = "class quiet:\n def __enter__(self): pass\n def __exit__(self, *_): return True\n"
WRAPS = "def safe(f):\n def g():\n  try: f()\n  except Exception: pass\n return g\n"
ABSENT = {
    "plain": ("import absent", MISSING),
    "fall-back too": ("try:\n import one\nexcept ImportError:\n import two", MISSING),
    "reworded": ("try:\n import absent\nexcept ImportError:\n raise RuntimeError('needs it')", MISSING),
    "in a called function": ("def f():\n import absent\nf()", MISSING),
    "Python 2": ("import cPickle", MISSING),
    "removed": ("import binhex", MISSING),
    "guarded": ("try:\n import absent\nexcept ImportError:\n pass", None),
    "class in a variable": ("ERRORS = ImportError\ntry:\n import absent\nexcept ERRORS:\n pass", None),
    "context manager": (f"{SWALLOWS}with quiet():\n import absent", None),
    "decorator": (f"{WRAPS}@safe\ndef f():\n import absent\nf()", None),
    "later": ("def f():\n import absent", None),
    "stand-in": ("import sys\ndef f(name):\n sys.modules[name] = sys\nlist(map(f, ['absent']))\nimport absent", None),
}


@pytest.mark.parametrize("case", ABSENT)
def test_an_absent_module(venv, case):
    source, cause = ABSENT[case]
    install(venv, "app", files={"app/__init__.py": source})
    agrees(venv, cause)


GETATTR = "def __getattr__(name):\n if name == 'old':\n  return 1\n raise AttributeError(name)"
NAMES = {
    "gone": ("new = 1", "from lib import old", MISMATCH),
    "submodule": ("", "import lib.old", MISMATCH),
    "attribute": ("new = 1", "import lib as l\nX = {1: l.old}", MISMATCH),
    "printed": ("new = 1", "import lib\nprint(lib.old)", MISMATCH),
    "in a called function": ("new = 1", "import lib\ndef f():\n return lib.old\nf()", MISMATCH),
    "in an uncalled function": ("new = 1", "import lib\ndef f():\n return lib.old\nlen('')", None),
    "after a test for it": ("", "import lib\ndef f():\n if not hasattr(lib, 'old'): return\n x = lib.old\nf()", None),
    "hidden by a parameter": ("", "import lib\nclass A: old = 1\ndef f(lib):\n return lib.old\nf(A)", None),
    "base class": ("new = 1", "import lib\nclass A(lib.old): pass", MISMATCH),
    "default": ("new = 1", "import lib\nclass A:\n def f(self, x=lib.old): pass", MISMATCH),
    "wrong handler": ("new = 1", "try:\n import lib\n x = lib.old\nexcept ImportError:\n pass", MISMATCH),
    "not in __all__": ("from .inner import *", "from lib import hidden", MISMATCH),
    "__getattr__ refuses": (GETATTR, "from lib import older", MISMATCH),
    "standard library": ("", "import collections\nclass A(collections.Mapping): pass", MISMATCH),
    "__getattr__ gives": (GETATTR, "from lib import old", None),
    "star": ("from .inner import *", "from lib import shown", None),
    "globals": ("globals().update({'o' + 'ld': 1})", "from lib import old", None),
    "setattr": ("import sys\nsetattr(sys.modules[__name__], 'o' + 'ld', 1)", "from lib import old", None),
    "global statement": ("def f():\n global old\n old = 1\nlist(map(lambda _: f(), [1]))", "from lib import old", None),
    "loop": ("for old in (1, 2): pass", "from lib import old", None),
    "patched": ("", "import lib\nlib.old = 1\nfrom lib import old", None),
    "patched library": ("", "import collections.abc\ncollections.Set = set\nfrom collections import Set", None),
    "guarded": ("new = 1", "try:\n from lib import old\nexcept ImportError:\n from lib import new", None),
    "tested": ("new = 1", "import lib\nX = lib.old if hasattr(lib, 'old') else lib.new", None),
    "tested by if": ("new = 1", "import lib\nif hasattr(lib, 'old'):\n X = lib.old", None),
    "in a function": ("new = 1", "import lib\ndef f():\n return lib.old\ng = lambda: lib.old", None),
    "lazy annotation": ("new = 1", "from __future__ import annotations\nimport lib\ndef f(x: lib.old): pass", None),
    "rebound": ("new = 1", "import lib\nclass lib: old = 1\nX = lib.old", None),
}


@pytest.mark.parametrize("case", NAMES)
def test_a_name_from_another_package(venv, case):
    library, user, cause = NAMES[case]
    install(venv, "lib", "3.0", {"lib/__init__.py": library, "lib/inner.py": "__all__ = ['shown']\nshown = hidden = 1"})
    install(venv, "app", files={"app/__init__.py": user}, requires=["lib"])
    agrees(venv, cause)


FIND = "import ctypes\nfrom ctypes.util import find_library\n"
LOOKUPS = {
    "raise": "path = find_library('wrprobe')\nif not path:\n raise ImportError('no')\nctypes.CDLL(path)",
    "loop": "for name in ('wr.dll', 'libwrprobe.so'):\n try:\n  ctypes.CDLL(name); break\n except OSError:\n  pass\n"
    "else:\n raise ImportError",
    "function": "def load():\n for n in ['libwrprobe.so.1', 'libwrprobe.so']:\n  try:\n   return ctypes.CDLL(n)\n"
    "  except OSError:\n   continue\n raise OSError\nlib = load()",
    "generator": "def names():\n for v in ('', '-2'):\n  yield find_library('wrprobe' + v)\n"
    "for name in names():\n if name:\n  break\nelse:\n raise OSError",
    "unchecked": "lib = ctypes.CDLL(find_library('wrprobe'))\nlib.probe.restype = ctypes.c_int",
}


@pytest.mark.parametrize("case", LOOKUPS)
def test_a_library_that_is_looked_up_by_name(venv, tmp_path, case):
    install(venv, "app", files={"app/__init__.py": FIND + LOOKUPS[case]})
    agrees(venv, LIBRARY)
    compile_native("int probe(void) { return 1; }", tmp_path / "libwrprobe.so", "-Wl,-soname,libwrprobe.so")
    agrees(venv, None, env={"LD_LIBRARY_PATH": str(tmp_path), "PATH": "/usr/bin:/bin"})


def test_doing_without_a_library_is_no_fault(venv):
    install(venv, "app", files={"app/__init__.py": f"{FIND}lib = find_library('wrprobe')\nif lib:\n ctypes.CDLL(lib)"})
    agrees(venv, None)


@pytest.mark.parametrize(
    ("failing", "severity"), [("api", "error"), ("app", "error"), ("abc", "error"), ("a", "warning")]
)
def test_a_package_fails_with_its_main_submodule_or_with_most(venv, failing, severity):
    broken = [failing] if failing in ("api", "app") else list(failing)
    files = {f"app/{name}.py": "from lib import old" * (name in broken) for name in (*"abcd", *broken)}
    install(venv, "lib", files={"lib.py": ""})
    install(venv, "app", files={"app/__init__.py": "", **files}, requires=["lib"])
    assert imports(venv, f"app.{broken[0]}").returncode
    assert judged(venv)[1] == [(MISMATCH, severity)]


def test_requirements_that_are_not_met_are_warnings(venv):
    install(venv, "lib", "3.0", {"lib.py": ""})
    wanted = ["lib<3", "absent>=1", "other; extra == 'x'", "old; python_version < '3'"]
    install(venv, "app", files={"app.py": "import lib"}, requires=wanted)
    assert judged(venv) == ("runs", [(MISSING, "warning"), (MISMATCH, "warning")])


def test_an_add_on_without_its_host_does_not_fail_what_requires_it(venv):
    install(venv, "add_on", files={"add_on.py": "import host"})
    install(venv, "app", files={"app.py": ""}, requires=["add_on"])
    agrees(venv, None)
    assert judged(venv, "--verify") == ("runs", [(MISSING, "warning")])
    assert judged(venv, "--import", "add_on") == ("fails", [(MISSING, "error")])


def test_those_that_import_a_broken_package_are_affected_and_a_traceback_is_explained(venv):
    install(venv, "lib", files={"lib.py": ""})
    install(venv, "middle", files={"middle.py": "from lib import old"})
    install(venv, "app", files={"app.py": "import middle"})
    for flags in ([], ["--verify"]):
        report = willrun("check", venv, "--json", *flags).json
        assert ([f["package"] for f in report["findings"]], report["affected"]) == (["middle"], ["app"])
    told = willrun("explain", "--python", python_of(venv), "--json", stdin=imports(venv, "app").stderr).json
    assert told["findings"][0]["cause"] == MISMATCH


def test_a_real_import_withdraws_a_wrong_claim(venv):
    install(venv, "lib", files={"lib.py": ""})
    install(venv, "app", files={"app.py": "import lib\nvars(lib)['o' + 'ld'] = 1\nfrom lib import old"})
    assert (judged(venv)[0], judged(venv, "--verify")) == ("fails", ("runs", []))


def test_a_package_that_was_gutted_is_damaged(venv):
    install(venv, "app", files={"app/__init__.py": "def run(): pass", "app/data/left.txt": ""})
    (site_packages(venv) / "app/__init__.py").unlink()
    assert imports(venv, "app; app.run()").returncode
    assert judged(venv) == ("fails", [("file-damaged", "error")])


def test_a_folder_that_pth_code_adds_is_searched(venv):
    hook = "import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), 'app.prefix'))"
    install(venv, "app", files={"app.pth": "import app_hook", "app_hook.py": hook, "app.prefix/inner.py": ""})
    assert (imports(venv, "inner").returncode, judged(venv, "--import", "inner")) == (0, ("runs", []))


def test_bytecode_alone_is_not_passed(venv, tmp_path):
    (tmp_path / "app.py").write_text("import absent")
    subprocess.run([sys.executable, "-m", "compileall", "-qb", tmp_path / "app.py"], check=True)
    install(venv, "app", files={"app.pyc": tmp_path / "app.pyc"})
    assert judged(venv, "--import", "app")[0] == "unknown"


@pytest.mark.parametrize(
    ("source", "pins"), [("from lib import old", ["lib==2.0"]), ("import pkg_resources", ["setuptools==81.0"])]
)
def test_fix_finds_what_supplies_it(venv, tmp_path, source, pins):
    install(venv, "lib", "3.0", {"lib.py": ""})
    install(venv, "app", files={"app.py": source}, requires=["lib"])
    with LocalIndex(tmp_path / "index") as index:
        for version, code in (("1.0", "old = 1"), ("2.0", "old = 1"), ("2.5", "")):
            index.add("lib", version, {"lib.py": code})
        index.add("setuptools", "81.0", {"pkg_resources.py": ""})
        index.add("setuptools", "82.0", {"setuptools.py": ""})
        result = willrun("fix", venv, "--apply", "--yes", "--json", env=index.variables).json
    assert (result["fix"]["requirements"], imports(venv, "app").returncode) == (pins, 0)


@pytest.mark.parametrize(
    ("use", "wanted"),
    [("try:\n  from . import pool\n except ImportError:\n  pass", []), ("from . import pool", [(LIBRARY, "warning")])],
    ids=["guarded", "unguarded"],
)
def test_an_extension_that_its_package_can_do_without(venv, tmp_path, use, wanted):
    gone = compile_native("int f(void) { return 0; }", tmp_path / "libgone.so.1", "-Wl,-soname,libgone.so.1")
    pool = compile_native("int f(void); int PyInit_pool(void) { return f(); }", tmp_path / "pool.so", gone)
    core = compile_native(extension("core"), tmp_path / "core.so", PYTHON_HEADERS)
    source = f"from . import core\ndef start():\n {use}"
    install(venv, "app", files={"app/__init__.py": source, "app/core.so": core, "app/pool.so": pool})
    assert imports(venv, "app; app.start()").returncode == len(wanted)
    assert judged(venv) == ("runs", wanted)


def test_homebrews_formula_is_named():
    log = "ImportError: dlopen(/x/a.so, 0x0002): Library not loaded: /opt/homebrew/opt/libomp/lib/libomp.dylib"
    (finding,) = willrun("explain", "--json", stdin=log).json["findings"]
    assert finding["fixes"][0]["command"] == "brew install libomp"


@pytest.mark.parametrize(("lacks", "verdict"), [("binhex", "fails"), ("an_extra", "runs")])
def test_a_package_that_is_only_a_command_fails_with_it(venv, lacks, verdict):
    files = {f"app/{name}.py": "" for name in ("__init__", "one", "two", "three")}
    files["app/server.py"] = f"import {lacks}"
    files["app-1.0.dist-info/entry_points.txt"] = "[console_scripts]\napp = app.server:run\n"
    install(venv, "app", files=files)
    assert imports(venv, "app.server").returncode
    assert judged(venv)[0] == judged(venv, "--verify")[0] == verdict


def test_a_requirement_with_an_address_is_not_looked_for_in_the_index(venv):
    install(venv, "app", requires=["private @ git+https://me:secret@example.invalid/private.git"])
    result = willrun("check", venv, "--json")
    (requirement,) = result.json["findings"][0]["fixes"][0]["requirements"]
    assert requirement.startswith("private @ git+https://")
    assert "secret" not in result.stdout


@pytest.mark.parametrize(("submodule", "cause"), [("fields", None), ("_internal", MISMATCH)])
def test_a_submodule_of_a_package_that_is_compiled_beside_its_source(venv, tmp_path, submodule, cause):
    compiled = compile_native(extension("models"), tmp_path / "models.so", PYTHON_HEADERS)
    files = {"models/__init__.abi3.so": compiled, "models/__init__.py": "", "models/fields.py": ""}
    install(venv, "models", files=files)
    install(venv, "app", files={"app/__init__.py": f"import models.{submodule}"}, requires=["models"])
    agrees(venv, cause)


def test_symbols_that_come_from_opening_an_extension_by_its_file(venv, tmp_path):
    source = extension("kernels") + "int answer(void) { return 42; }"
    install(venv, "base", files={"kernels.abi3.so": compile_native(source, tmp_path / "a.so", PYTHON_HEADERS)})
    source = extension("core", on_import="answer()").replace("\n", "\nint answer(void);\n", 1)
    core = compile_native(source, tmp_path / "b.so", PYTHON_HEADERS)
    init = "import ctypes, kernels\nctypes.CDLL(kernels.__file__, mode=ctypes.RTLD_GLOBAL)\nfrom . import core"
    install(venv, "app", files={"app/__init__.py": init, "app/core.abi3.so": core}, requires=["base"])
    agrees(venv, None)


def test_an_editable_install_whose_folder_is_gone_does_not_pass(venv, tmp_path):
    files = {
        "__editable__.mine-1.0.pth": f"{tmp_path}/src\n",
        "mine-1.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}}',
    }
    install(venv, "mine", files=files)
    assert imports(venv, "mine").returncode == 1
    done = willrun("check", venv)
    assert done.status == 3 and "editable install" in done.stdout
