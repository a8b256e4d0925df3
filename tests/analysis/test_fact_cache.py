"""After a change, only what it touches is read again, and the answer is that of a check without the cache."""

import compileall
import os
import shutil
import time
import zlib

import pytest

from tests.support import images
from tests.support.caching import SETTLED
from tests.support.emulation import x86_linux
from tests.support.environments import build_wheel, install, site_packages, write_files
from tests.support.tools import compile_native
from willrun._analysis.walks import Walks
from willrun._binary import store
from willrun._commands.check import check
from willrun._model.options import Options

pytestmark = x86_linux

FAILING = "import ctypes; ctypes.CDLL('libnowhere.so.3')\n"


class Work:
    """The packages that were walked, and the native files that were opened."""

    def __init__(self):
        self.walked, self.opened = set(), set()

    def of(self, run):
        """The report of a check, once it is known to equal that of one without the cache."""
        time.sleep(SETTLED)
        right = run(cache=False)
        self.walked.clear()
        self.opened.clear()
        assert run() == right
        return right


@pytest.fixture
def work(monkeypatch):
    done, walk, open_image = Work(), Walks.walk, store.open_image

    def counted_walk(self, what):
        done.walked.add(getattr(what, "name", what))
        return walk(self, what)

    def counted_open(blob, arch):
        done.opened.add(os.path.basename(blob.path))
        return open_image(blob, arch)

    monkeypatch.setattr(Walks, "walk", counted_walk)
    monkeypatch.setattr(store, "open_image", counted_open)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    return done


def package(site, name, text, version="1.0", **files):
    files = {f"{name}/{stem}.py": each for stem, each in {"__init__": text, **files}.items()}
    return install(site.venv, name, version, files)


def remove(site, name):
    for path in (site_packages(site.venv) / name, *site_packages(site.venv).glob(f"{name}-*.dist-info")):
        shutil.rmtree(path)


def failing(report):
    return {*(finding.package for finding in report.errors), *report.affected}


def test_an_install_costs_only_the_new_package(site, work):
    work.of(site.check)
    assert work.walked == {"demo", "a", "b", "c"} and {"fast.so", "libdep.so.1"} <= work.opened
    package(site, "new", "import demo\n" + FAILING)
    assert failing(work.of(site.check)) == {"new"}
    assert work.walked == {"new"} and not {"fast.so", "libdep.so.1"} & work.opened
    remove(site, "new")
    assert work.of(site.check).verdict == "runs"
    assert not work.walked


def test_an_upgrade_costs_the_packages_that_import_it(site, work):
    package(site, "b", "import c")
    package(site, "a", "import b")
    work.of(site.check)
    remove(site, "c")
    package(site, "c", FAILING, "2.0")
    assert failing(work.of(site.check)) == {"a", "b", "c"}
    assert work.walked == {"a", "b", "c"}


def test_bytecode_costs_no_walk(site, work):
    work.of(site.check)
    for folder in ("demo", "a"):
        (site_packages(site.venv) / folder / "__pycache__").mkdir()
    compileall.compile_dir(site_packages(site.venv), quiet=1)
    work.of(site.check)
    assert not work.walked


def test_another_processor_costs_no_walk(site, work):
    work.of(site.check)
    site.flags["cpu"] = "westmere"
    assert failing(work.of(site.check)) == {"demo"}
    assert not work.walked and "fast.so" in work.opened


def test_symbols_are_bound_again_when_their_library_changes(site, work):
    work.of(site.check)
    shutil.copy(site.built / "other.so", site.library)
    assert failing(work.of(site.check)) == {"demo"}


def add(site, path, text=""):
    write_files(site_packages(site.venv), {path: text})


LOOKS_FOR_A_PLUGIN = "import os\nFOUND = os.path.exists(os.path.dirname(__file__) + '/../plugin/here')"
LISTS_THE_PACKAGES = "import glob, os\nif glob.glob(os.path.dirname(os.path.dirname(__file__)) + '/late*'):\n    "
SETS_A_GLOBAL = "ready = False\ndef start():\n    global ready\n    ready = True\n    import a\n"
NEEDS_THE_GLOBAL = f"import b\nif not b.ready:\n    {FAILING}"
# The source of the packages a, b and c, and a change that makes the import of c start or stop failing.
CHANGES = {
    "an absent module appears": (("", "", "import late"), lambda site: package(site, "late", "")),
    "an optional module appears": (
        ("", "", "try:\n    import late\nexcept ImportError:\n    pass\nelse:\n    " + FAILING),
        lambda site: add(site, "late.py"),
    ),
    "a dependency goes": (("", "", "import b"), lambda site: remove(site, "b")),
    "a dependency gains a name": (("", "", "from b import name"), lambda site: package(site, "b", "name = 1")),
    "a dependency gains a submodule": (("from b import sub", "", "from b import sub"), lambda s: add(s, "b/sub.py")),
    "a value that another package evaluated first": (
        ("import b\nif b.FOUND:\n    import os", LOOKS_FOR_A_PLUGIN, "import b\nif b.FOUND:\n    " + FAILING),
        lambda site: add(site, "plugin/here"),
    ),
    "a variable that another package read first": (
        ("import b\nif b.ON:\n    import os", "import os\nON = os.getenv('ON')", "import b\nif b.ON:\n    " + FAILING),
        lambda site: site.variables.update(ON="1"),
    ),
    "the packages that it lists": (
        ("", "", LISTS_THE_PACKAGES + FAILING),
        lambda site: package(site, "late", ""),
    ),
    "a library that it opens": (
        ("", "", "import ctypes\nctypes.CDLL('libdep.so.7')"),
        lambda site: shutil.copy(site.library, site.folder / "empty" / "libdep.so.7"),
    ),
    # Packages share a walker, so what one does to the modules of another shows in the walks after it.
    "a module that another package registers": (
        ("", "", "import virtual"),
        lambda site: package(site, "a", "import sys\nsys.modules['virtual'] = sys"),
    ),
    "the package that registered it goes": (
        ("import sys\nsys.modules['virtual'] = sys", "", "import virtual"),
        lambda site: remove(site, "a"),
    ),
    "a global that another package sets": (
        ("", SETS_A_GLOBAL, NEEDS_THE_GLOBAL),
        lambda site: package(site, "a", "import b\nb.start()"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("change", CHANGES)
def test_a_walk_notices(site, work, change):
    sources, make = CHANGES[change]
    for name, text in zip("abc", sources, strict=True):
        package(site, name, text)
    before = work.of(site.check)
    make(site)
    after = work.of(site.check)
    assert ("c" in failing(before)) != ("c" in failing(after))
    assert "c" in work.walked


def test_named_imports(site, work):
    site.flags["imports"] = ["a", "demo"]
    work.of(site.check)
    package(site, "a", FAILING)
    assert failing(work.of(site.check)) == {"a"}
    assert work.walked == {"a"}


def test_the_second_core_stores_its_walks(site, work):
    install(site.venv, "native", files={"native/__init__.py": "import demo"}, tag="cp311-abi3-linux_x86_64")
    time.sleep(SETTLED)
    assert site.command().status == 1
    site.flags = {"cpu": "westmere"}
    shutil.rmtree(site.cache / "reports")
    work.of(site.check)
    assert not work.walked and "fast.so" not in work.opened


def test_damaged_entries_are_ignored(site, work):
    work.of(site.check)
    for data in (b"", zlib.compress(b"text")):
        shutil.rmtree(site.cache / "reports")
        for entry in (site.cache / "facts").iterdir():
            entry.write_bytes(data)
        work.of(site.check)
        assert "demo" in work.walked and "fast.so" in work.opened


def demo_files(site, library):
    return {
        "demo/__init__.py": "from . import fast",
        "demo/fast.so": site.built / "fast.so",
        "demo/libs/libdep.so.1": library,
    }


def checking(site, path):
    return lambda **more: check([str(path)], Options(variables=site.variables, **site.flags, **more))


def test_a_wheel_is_known_by_its_hash(site, work):
    tag = "cp311-abi3-linux_x86_64"
    wheel = build_wheel(site.folder / "dist", "demo", files=demo_files(site, site.library), tag=tag)
    assert work.of(checking(site, wheel)).verdict == "runs"
    assert "fast.so" in work.opened
    assert work.of(checking(site, shutil.copy(wheel, site.folder / "empty"))).verdict == "runs"
    assert not {"fast.so", "libdep.so.1"} & work.opened
    build_wheel(wheel.parent, "demo", files=demo_files(site, site.built / "other.so"), tag=tag)
    assert work.of(checking(site, wheel)).verdict == "fails"


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_layer_is_known_by_its_hash(site, work, compression):
    source = "int answer(void); int main(void) { return answer(); }"
    program = compile_native(source, site.folder / "app", site.library, "-Wl,-rpath,/opt", shared=False)
    base = images.libraries_of("/bin/sh") | {"app": program}

    def image_with(library):
        layers = [base, {"opt/libdep.so.1": library}]
        return images.save(site.folder / "image.tar", images.oci(layers, Cmd=["/app"]), compression)

    assert work.of(checking(site, image_with(site.library))).verdict == "runs"
    assert "libdep.so.1" in work.opened
    assert work.of(checking(site, image_with(site.library))).verdict == "runs"
    assert "libdep.so.1" not in work.opened
    assert work.of(checking(site, image_with(site.built / "other.so"))).verdict == "fails"
