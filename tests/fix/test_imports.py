"""`fix` mends imports that fail over other Python packages. The real import is the judge."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.changing import LOADS, cores, fingerprint, needy
from tests.support.cli import willrun
from tests.support.emulation import x86_linux
from tests.support.environments import install, make_venv, python_of, write_files
from tests.support.index import LocalIndex
from tests.support.tools import compile_native, tool
from willrun._logs.log import Log
from willrun._verify.raised import read_raised


class World:
    """An environment that uv manages, and its index."""

    def __init__(self, folder, index):
        self.folder, self.env, self.index = folder, make_venv(folder / "env"), index
        with open(self.env / "pyvenv.cfg", "a") as config:
            config.write("uv = 0.8.0\n")

    def publish(self, name, releases, *, installed=None, requires=(), years=None):
        """`releases` has the code of each version, and `years` when they came out."""
        for number, (version, code) in enumerate(releases.items()):
            files = code if isinstance(code, dict) else {f"{name}/__init__.py": code}
            wheel = self.index.add(name, version, files, requires=requires)
            if years:
                self.index.upload_times[wheel.name] = f"{years[number]}-06-01T00:00:00Z"
            if version == installed:
                install(self.env, name, version, files, requires=requires)

    def fix(self, *flags):
        return willrun("fix", "--python", python_of(self.env), *flags, env=self.index.variables)

    def text(self, *flags):
        return " ".join(self.fix(*flags).stdout.split())

    def apply(self, *flags):
        """The pins that `--apply` installed."""
        result = self.fix("--apply", "--yes", "--json", *flags)
        assert (result.status, result.json["applied"], result.json["fix"]["checked"]) == (0, True, "ran"), result
        assert result.stderr.count(f"In {self.env}:") == 1
        return sorted(result.json["fix"]["requirements"])

    def refuses(self, *flags):
        before = fingerprint(self.env)
        result = self.fix("--apply", "--yes", "--json", *flags)
        return (result.status, result.json["applied"], fingerprint(self.env) == before) == (1, False, True)

    def imports(self, module):
        return not subprocess.run([python_of(self.env), "-B", "-c", f"import {module}"], capture_output=True).returncode


@pytest.fixture
def world(tmp_path):
    with LocalIndex(tmp_path / "index") as index:
        yield World(tmp_path, index)


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """The files of a package whose library cannot be loaded."""
    library = cores(tmp_path_factory.mktemp("cores"))[0]
    return lambda name: {f"{name}/__init__.py": LOADS, f"{name}/libcore.so": library}


CALLS = "import lib\nlib.start(1)"
"""Reading cannot tell that this fails."""
OLD, NEW = "def start(a): pass", "def start(a, b): pass"


def test_reading_finds_one_plan_for_faults_behind_each_other_and_runs_nothing(world):
    mark = f"open({str(world.folder / 'ran')!r}, 'w')\n"
    install(world.env, "app", files={"app.py": "from lib import old\nfrom kit import tool"}, requires=["lib", "kit"])
    world.publish("lib", {"1.0": f"{mark}import yaml\nold = 1", "2.0": mark}, installed="2.0")
    world.publish("kit", {"1.0": "tool = 1", "1.1": "tool = 1", "1.2": ""}, installed="1.2")
    world.publish("pyyaml", {"6.0": {"yaml.py": ""}})
    fix = world.fix("--json").json["fix"]
    assert (sorted(fix["requirements"]), fix["checked"]) == (["kit==1.1", "lib==1.0", "pyyaml==6.0"], "inspected")
    assert "major version of lib (2.0 to 1.0), so" in fix["summary"]
    assert not (world.folder / "ran").exists()


def test_a_supplier_that_is_too_old_moves_up(world):
    install(world.env, "app", files={"app.py": "from lib import new"}, requires=["lib"])
    world.publish("lib", {"0.9": "", "1.0": "", "1.1": "", "1.2": "new = 1", "1.3": "new = 1"}, installed="1.0")
    fix = world.fix("--json").json["fix"]
    assert (fix["requirements"], "major" in fix["summary"]) == (["lib==1.2"], False)


def test_a_move_that_leads_nowhere_is_taken_back(world):
    world.publish("app", {"1.0": "from lib import old", "2.0": "import lib"}, installed="1.0", requires=["lib"])
    world.publish("lib", {"1.0": "import nowhere\nold = 1", "2.0": ""}, installed="2.0")
    assert world.fix("--json").json["fix"]["requirements"] == ["app==2.0"]


def test_the_release_date_finds_a_name_that_few_releases_had(world):
    world.publish("app", {"1.0": "from lib import brief"}, installed="1.0", requires=["lib"], years=[2006])
    releases = {f"1.{minor}": "brief = 1" * (minor == 5) for minor in range(20)}
    world.publish("lib", releases, installed="1.19", years=range(2001, 2021))
    assert world.fix("--json").json["fix"]["requirements"] == ["lib==1.5"]
    assert len(world.index.downloads) < 7


@pytest.mark.parametrize("dated", [True, False], ids=["dated", "undated"])
def test_apply_mends_what_only_the_import_shows(world, dated):
    years = (lambda *each: each) if dated else (lambda *_: None)
    world.publish("app", {"1.0": CALLS}, installed="1.0", requires=["aside", "lib"], years=years(2020))
    world.publish("aside", {"1.0": "", "2.0": ""}, installed="2.0", years=years(2019, 2022))
    world.publish("lib", {"1.0": OLD, "1.1": OLD, "1.2": NEW}, installed="1.2", years=years(2019, 2021, 2022))
    assert (world.fix().status, world.imports("app")) == (0, False)
    assert world.apply() == ["lib==1.1"]
    assert world.imports("app")


def test_verify_goes_on_with_the_fault_behind_and_changes_nothing(world):
    install(world.env, "app", files={"app.py": f"from kit import tool\n{CALLS}"}, requires=["kit", "lib"])
    world.publish("kit", {"1.0": "tool = 1", "2.0": ""}, installed="2.0")
    world.publish("lib", {"1.0": OLD, "2.0": NEW}, installed="2.0")
    before = fingerprint(world.env)
    fix = world.fix("--verify", "--json").json["fix"]
    assert (fix["requirements"], fix["checked"]) == (["kit==1.0", "lib==1.0"], "ran")
    assert fingerprint(world.env) == before


def test_nothing_changes_if_the_last_fault_has_no_fix(world):
    install(world.env, "app", files={"app.py": f"from kit import tool\n{CALLS}"}, requires=["kit", "lib"])
    world.publish("kit", {"1.0": "tool = 1", "2.0": ""}, installed="2.0")
    world.publish("lib", {"1.0": NEW, "2.0": NEW}, installed="2.0")
    assert world.refuses()


def test_a_fix_does_not_break_another_import(world):
    world.publish("app", {"1.0": CALLS, "2.0": "import lib"}, installed="1.0", requires=["lib"])
    install(world.env, "other", files={"other.py": "import lib\nlib.start(1, 2)"})
    world.publish("lib", {"1.0": OLD, "2.0": NEW}, installed="2.0")
    assert world.apply() == ["app==2.0"]


def test_a_package_from_elsewhere_is_not_replaced_by_its_namesake(world):
    files = {"app.py": "raise RuntimeError('my own bug')", "app-1.0.dist-info/direct_url.json": "{}"}
    install(world.env, "app", files=files)
    world.publish("app", {"2.0": ""})
    assert world.refuses()


def test_the_name_of_an_absent_module_is_not_guessed_but_an_extra_gives_it(world):
    world.publish("rare", {"1.0": ""})
    install(world.env, "app", files={"app.py": "exec('import rare')"})
    assert world.refuses()
    install(world.env, "app", files={"app.py": "exec('import rare')"}, requires=["rare; extra == 'all'"])
    assert world.apply() == ["rare==1.0"]


def test_a_broken_part_is_mended_only_when_named(world):
    files = {f"app/{name}.py": "" for name in ("__init__", "one", "two", "three")} | {"app/plots.py": CALLS}
    install(world.env, "app", files=files, requires=["lib"])
    world.publish("lib", {"1.0": OLD, "2.0": NEW}, installed="2.0")
    assert "`--import app.plots`" in world.text("--apply", "--yes")
    assert world.apply("--import", "app.plots") == ["lib==1.0"]


def test_a_fix_ran_only_if_the_import_above_it_works(world, broken):
    install(world.env, "app", files={"app.py": "import runtime\nassert runtime.LEVEL"}, requires=["runtime"])
    world.publish("runtime", {"1.0": "", "2.0": broken("runtime")}, installed="2.0")
    assert world.fix("--json").json["fix"]["requirements"] == ["runtime==1.0"]
    assert world.refuses()


def test_a_release_that_brings_the_library_is_a_fix_and_one_that_puts_the_failure_off_is_not(world):
    _, gone = needy(world.folder)
    opens = "import ctypes\nctypes.CDLL('libgone.so.1')"
    world.publish("sound", {"2.0": opens, "2.1": ""}, installed="2.0")
    assert world.fix("--json").json["fix"] is None
    files = {"sound/__init__.py": LOADS, "sound/libcore.so": gone}
    world.index.add("sound", "1.0", files, tag="py3-none-linux_x86_64")
    assert world.fix("--json").json["fix"]["requirements"] == ["sound==1.0"]
    world.index.add("sound", "2.0", files, tag="py3-none-linux_x86_64")
    assert world.apply() == ["sound==2.0"]


@pytest.fixture
def optional(world):
    """`frames` tries to import `arrow`, which needs AVX as it loads."""
    source = '__attribute__((constructor)) void start(void) { __asm__ volatile("vxorps %ymm0, %ymm0, %ymm0"); }'
    library = compile_native(source, world.folder / "avx.so")
    install(world.env, "arrow", files={"arrow/__init__.py": LOADS, "arrow/libcore.so": library})
    files = {"frames.py": "try:\n import arrow\nexcept ImportError:\n pass"}
    install(world.env, "frames", files=files, requires=["arrow; extra == 'fast'"])
    return lambda *flags: world.fix("--cpu", "westmere", "--json", *flags).json["fix"]


@x86_linux
def test_an_optional_culprit_is_removed(world, optional):
    tool("qemu-x86_64", "qemu-user")
    fix = optional("--import", "frames")
    assert (fix["command"].split()[:3], "You lose `import arrow`" in fix["summary"]) == (
        ["uv", "pip", "uninstall"],
        True,
    )
    assert world.apply("--cpu", "westmere") == []
    assert (world.imports("frames"), world.imports("arrow")) == (True, False)


@x86_linux
def test_what_is_asked_for_or_required_is_not_removed(world, optional):
    assert optional("--import", "frames", "--import", "arrow") is None
    install(world.env, "lake", requires=["arrow"])
    assert optional() is None


def test_a_package_that_nothing_else_imports_is_not_removed(world, broken):
    install(world.env, "alone", files=broken("alone"))
    assert world.fix("--json").json["fix"] is None


def test_requirements_get_a_plain_install_of_all_that_was_asked_for(world, tmp_path):
    world.publish("app", {"1.0": "from lib import old"}, requires=["lib", "kit", "free"])
    world.publish("lib", {"1.0": "old = 1", "2.0": ""})
    for name in ("kit", "free"):
        world.publish(name, {"1.0": "", "2.0": ""})
    version = "{}.{}".format(*sys.version_info)
    fix = willrun("fix", "app", "kit==1.0", "--python-version", version, "--json", env=world.index.variables).json[
        "fix"
    ]
    assert fix["command"] == "python -m pip install app==1.0 kit==1.0 lib==1.0"


def test_another_build_uninstalls_only_what_is_there(world):
    core, gone = needy(world.folder)
    for name, library in (("opencv-python", core), ("opencv-python-headless", gone)):
        world.index.add(name, "4.0", {"cv2/__init__.py": LOADS, "cv2/libcore.so": library})
    assert "pip uninstall" not in world.fix("opencv-python", "--json").json["fix"]["command"]
    install(world.env, "opencv-python", "3.0", {"cv2/__init__.py": ""})
    assert "pip uninstall" in world.fix("opencv-python==4.0", "--json").json["fix"]["command"]


def test_several_errors_make_one_plan_and_no_advice_twice(world):
    for name in ("one", "two"):
        install(world.env, name, files={f"{name}.py": "import yaml"})
    assert world.text().count("pip install") == 1
    world.publish("pyyaml", {"6.0": {"yaml.py": ""}})
    text = world.text()
    assert (text.startswith("This fixes both errors"), text.count("pip install"), "advice" in text) == (True, 1, False)


@pytest.mark.parametrize("program", ["conda", "micromamba"])
def test_the_conda_program_that_is_present_is_named(world, program):
    install(world.env, "app", files={"app.py": "import yaml"})
    version = "{}.{}".format(*sys.version_info)
    (world.env / "pyvenv.cfg").unlink()
    (world.env / "bin/python").unlink()
    files = {"conda-meta/history": "", f"lib/python{version}/os.py": "", "bin/python": Path(sys.executable).resolve()}
    write_files(world.env, {**files, f"../tools/{program}": ""})
    result = willrun("check", world.env, "--json", env={"PATH": str(world.folder / "tools")})
    assert result.json["findings"][0]["fixes"][0]["command"].startswith(f"{program} install -p ")


def test_the_exception_that_a_package_reworded_is_read_and_one_that_it_survived_is_not():
    text = """\
Traceback (most recent call last):
  File "/e/site-packages/noisy.py", line 2, in <module>
ImportError: No module named 'harmless'
Traceback (most recent call last):
  File "/e/site-packages/app/__init__.py", line 2, in <module>
  File "/e/site-packages/lib/core.py", line 7, in __getattr__
ImportError: cannot import name 'old' from 'lib.core' (/e/site-packages/lib/core.py)
Traceback (most recent call last):
  File "<string>", line 1, in <module>
  File "/e/site-packages/app/__init__.py", line 4, in <module>
ImportError: Install the requirements"""
    raised = read_raised(Log(enumerate(text.splitlines(), 1)))
    assert raised.frames == (("lib.core", 7, False), ("app", 2, True), ("app", 4, True))
    assert (raised.messages[0], raised.absent) == ("ImportError: cannot import name 'old' from 'lib.core'", [])
