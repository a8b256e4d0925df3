"""The cache of reports never changes an answer, and no state of its folder is an error."""

import errno
import os
import pickle
import random
import resource
import shutil
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import willrun
from tests.support import cli
from tests.support.caching import INIT, SETTLED
from tests.support.emulation import x86_linux
from tests.support.environments import install, python_of
from tests.support.surroundings import UNPRIVILEGED
from willrun import _version
from willrun._analysis.cache import store as cache_store
from willrun._model.options import Options
from willrun._tree import HostTree, host, observations

pytestmark = x86_linux

FAILING = "import ctypes; ctypes.CDLL('libnowhere.so.3')"


def overwrite_unseen(site):
    """The same file, size and modification time, as after `cp -p` of a build that is as long."""
    before = site.library.stat()
    site.library.write_bytes(site.library.read_bytes().replace(b"answer", b"answeR"))
    os.utime(site.library, ns=(before.st_atime_ns, before.st_mtime_ns))


def shadow(site, folder):
    (site.folder / folder).mkdir(exist_ok=True)
    shutil.copy(site.built / "other.so", site.folder / folder / "libdep.so.1")


def swap_folder(site):
    shadow(site, "spare")
    site.library.parent.rename(site.folder / "old")
    (site.folder / "spare").rename(site.library.parent)


def move_on(site):
    (site.folder / "there").mkdir()
    shadow(site, "there/relative")
    os.chdir(site.folder / "there")


CHANGES = {
    "a library is overwritten": overwrite_unseen,
    "a library is replaced": lambda site: os.replace(shutil.copy(site.built / "other.so", site.folder), site.library),
    "a library is removed": lambda site: site.library.unlink(),
    "its folder is swapped": swap_folder,
    "a library appears on the search path": lambda site: shadow(site, "empty"),
    "a folder of the search path appears": lambda site: shadow(site, "absent"),
    "the working folder changes": move_on,
    "a source file changes": lambda site: (site.package / "__init__.py").write_text(FAILING),
    "a file that the package looks for appears": lambda site: (site.package / "marker").touch(),
    "a module hides another": lambda site: (site.folder / "empty" / "a.py").write_text(FAILING),
    "a package is installed": lambda site: install(site.venv, "more"),
    "a record changes": lambda site: install(site.venv, "demo", files={"demo/__init__.py": INIT, "demo/gone.so": "x"}),
    "the loader's variable": lambda site: site.variables.update(LD_LIBRARY_PATH=str(shadow(site, "new") or "new")),
    "a variable that the package reads": lambda site: site.variables.update(DEMO_PLUGIN="1"),
    "a variable that it only tests for": lambda site: site.variables.update(DEMO_ALL=""),
    "the processor": lambda site: site.flags.update(cpu="westmere"),
    "glibc": lambda site: site.flags.update(glibc="2.1"),
    "the imports": lambda site: site.flags.update(imports=["a"]),
}  # fmt: skip


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(site, change):
    before = site.warm()
    assert (before.verdict, before.findings) == ("runs", ())
    CHANGES[change](site)
    time.sleep(SETTLED)
    after = site.check()
    assert after == site.check(cache=False)
    assert after != before
    assert site.warm() == after


def test_a_link_that_is_turned_elsewhere(site):
    shadow(site, "bad")
    (site.folder / "absent").symlink_to(site.library.parent)
    assert site.warm().verdict == "runs"
    (site.folder / "absent").unlink()
    (site.folder / "absent").symlink_to("bad")
    assert site.check().verdict == "fails"


def test_a_profile_counts_by_its_content(site):
    profile = site.folder / "lab.json"
    site.flags = {"machine": str(profile), "machines": [str(profile)]}
    for cpu, verdict in (("haswell", "runs"), ("westmere", "fails")):
        profile.write_text(cli.willrun("machine", "--cpu", cpu, "--json").stdout)
        assert site.check().verdict == site.warm().verdict == verdict


def test_what_was_not_read_does_not_matter(site):
    site.warm()
    before = site.judged
    site.variables["UNRELATED"] = "1"
    (site.folder / "notes.txt").touch()
    site.check()
    assert site.judged == before


@pytest.mark.parametrize("search_path", ["/absent", ":/absent", "relative"])
def test_the_working_folder_matters_only_if_a_library_is_found_there(site, search_path):
    site.variables["LD_LIBRARY_PATH"] = search_path
    right, before = site.warm(), site.judged
    os.chdir(site.folder / "empty")
    assert (site.check(), site.judged) == (right, before)
    shadow(site, "empty")
    shadow(site, "empty/relative")
    assert site.check().verdict == ("runs" if search_path == "/absent" else "fails")


def test_no_variable_is_stored(site):
    site.variables["DEMO_PLUGIN"] = "a secret token"
    site.warm()
    entries = list(site.cache.glob("*/*"))
    stored = [zlib.decompress(entry.read_bytes()) for entry in entries]
    assert sum(b"DEMO_PLUGIN" in data for data in stored) == 2  # The report, and the walk.
    assert not any(b"a secret token" in data for data in stored)
    assert {entry.stat().st_mode & 0o077 for entry in entries} == {0}


def test_another_willrun_does_not_use_it(site):
    copy = shutil.copytree(Path(willrun.__file__).parent, site.folder / "code" / "willrun")
    start = f"import sys; sys.path.insert(0, {str(copy.parent)!r}); from willrun._cli import main; main()"
    command = (sys.executable, "-c", start)
    assert "it needs AVX" in site.command(command=command).stdout
    assert site.entries()
    stored = site.entries()
    os.link(copy / "__init__.py", site.folder / "linked.py")
    site.command(command=command)
    assert site.entries() == stored
    rule = copy / "_rules" / "cpu" / "rule.py"
    rule.write_text(rule.read_text().replace("it needs", "it calls for"))
    assert "it calls for AVX" in site.command(command=command).stdout


def test_an_upgrade_under_a_running_process_turns_it_off(site, monkeypatch):
    monkeypatch.setattr(_version, "LOADED_AT", os.stat(_version.__file__).st_ctime_ns - 1)
    time.sleep(0.05)
    assert site.check().verdict == "runs"
    assert not site.cache.exists()


def test_a_refusal_to_open_a_file_is_not_kept(site):
    (site.package / "fast.so").chmod(0)
    assert site.command(command=UNPRIVILEGED).status == 3
    assert not site.cache.exists()


def test_where_it_is_written(site, monkeypatch):
    home = site.folder / "home"
    home.mkdir()
    site.command(env={"WILLRUN_CACHE_DIR": "~/here", "HOME": home})
    assert len(list(home.glob("here/reports/*"))) == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    assert cache_store.CacheFolder.open(Options(variables={}), "reports") is not None
    monkeypatch.setattr(os, "geteuid", lambda: home.stat().st_uid + 1)
    assert cache_store.CacheFolder.open(Options(variables={}), "reports") is None


def test_everything_that_judging_opens_is_watched(site):
    script = """
import os, sys
from willrun import _version
from willrun._commands import check as engine
from willrun._model.options import Options
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
judge, touched = engine._judge, set()
def watched(target, **rest):
    sys.addaudithook(lambda event, args: event in ("open", "os.scandir", "os.listdir") and touched.add(args[0]))
    reports = judge(target, **rest)
    print(*touched - {name for (_, name), _ in target.tree.observations.since(0)}, "", sep="\\n")
    print("seen", len(touched))
    return reports
engine._judge = watched
engine.check([], Options(python=sys.argv[1], cpu="westmere", gpu=["T4"], cache=False))
"""
    done = subprocess.run([sys.executable, "-c", script, python_of(site.venv)], capture_output=True, text=True)
    *others, count = done.stdout.split("\n")[:-1]
    own = (sys.prefix, sys.base_prefix, str(Path(willrun.__file__).parents[1]), sys.pycache_prefix or sys.prefix)
    assert int(count.split()[1]) > 10, done.stderr
    assert [path for path in others if path.startswith("/") and not path.startswith(own)] == []


def test_a_file_that_was_just_written_is_not_trusted(tmp_path, monkeypatch):
    """Its next change could get the same time stamp."""
    (tmp_path / "file").touch()
    changed = (tmp_path / "file").stat().st_ctime_ns
    for age, trusted in ((-(10**9), False), (10**6, False), (3 * 10**9, True)):
        monkeypatch.setattr(observations.time, "time_ns", lambda age=age: changed + age)
        tree = HostTree()
        tree.stat(str(tmp_path / "file"))
        assert (tree.observations.repeatable() is not None) == trusted


def test_a_passing_read_error_is_not_kept(site, monkeypatch):
    def failing(descriptor, length, offset):
        if os.path.samestat(os.fstat(descriptor), site.library.stat()):
            raise OSError(errno.EIO, "Input/output error")
        return os.pread(descriptor, length, offset)

    time.sleep(0.05)
    with monkeypatch.context() as patch:
        patch.setattr(host, "_pread", failing)
        assert site.check().verdict != "runs"
    assert site.check().verdict == "runs"


def test_damaged_entries_are_passed_over(site):
    right = site.warm()
    (entry,) = site.entries()
    sound, chance = entry.read_bytes(), random.Random(0)
    flipped = [bytearray(sound) for _ in range(4)]
    for data in flipped:
        data[chance.randrange(2, len(data))] ^= 1 << chance.randrange(8)
    others = [b"", sound[:-1], sound[:40], zlib.compress(b"text"), zlib.compress(pickle.dumps(("key", ([], []))))]
    for data in (*flipped, *others):
        entry.write_bytes(data)
        assert site.check() == right
    for obstacle in (os.mkfifo, os.mkdir):
        entry.unlink()
        obstacle(entry)
        assert site.check() == right


def test_an_entry_cannot_run_code(site):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(site.folder / "ran"),)

    right = site.warm()
    site.entries()[0].write_bytes(zlib.compress(pickle.dumps(Payload())))
    assert site.check() == right
    assert not (site.folder / "ran").exists()


@pytest.mark.parametrize("trouble", ["read-only", "closed", "a file", "full"])
def test_a_folder_that_cannot_be_written(site, trouble):
    right, command = site.command("--no-cache"), UNPRIVILEGED
    assert not site.cache.exists()
    if trouble == "a file":
        site.cache.touch()
    elif trouble == "full":
        limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (100, 100))"
        command = (sys.executable, "-B", "-c", f"{limit}; from willrun._cli import main; main()")
    else:
        site.cache.mkdir(0o500 if trouble == "read-only" else 0)
    assert site.command(command=command) == right
    assert right.status == 1
    if trouble == "full":
        assert site.entries() == []


def test_the_variable_turns_it_off(site):
    assert site.command(env={"WILLRUN_NO_CACHE": "1"}).status == 1
    assert not site.cache.exists()


def test_parallel_runs(site):
    right = site.command("--no-cache")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: site.command(), range(6))) == [right] * 6
    assert len(site.entries()) == 1


def test_it_is_bounded_and_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_store, "MAX_ENTRIES", 3)
    monkeypatch.setattr(cache_store, "MAX_BYTES", 20_000)
    store, keys = cache_store.CacheFolder(str(tmp_path), ""), [f"{number:064x}" for number in range(6)]
    (tmp_path / "mine.txt").write_bytes(bytes(50_000))
    for age, key in enumerate(keys[:3]):
        store.put({key: "entry"})
        os.utime(tmp_path / key, (age, age))
    assert store.take(keys[0])
    store.put({keys[3]: "entry"})
    assert sorted(os.listdir(tmp_path)) == [keys[0], keys[2], keys[3], "mine.txt"]
    for key in keys[4:]:
        store.put({key: random.Random(0).randbytes(15_000)})
    assert sum(path.stat().st_size for path in tmp_path.glob("0*")) <= 20_000
    assert (tmp_path / "mine.txt").exists()
