"""Packages and their records; wheels, folders and single binaries."""

import hashlib
import json
import subprocess

import pytest

from tests.support.cli import willrun
from tests.support.environments import build_wheel, install, make_venv, python_of, site_packages, write_files
from tests.support.tools import compile_native, tool
from willrun._model.environment import RecordedFile
from willrun._model.errors import UnreadableError, WillrunError
from willrun._target.local import open_targets
from willrun._target.records import Records
from willrun._tree import HostTree


@pytest.fixture
def opened():
    targets = []

    def open_(*specs, python=None, root=None, **variables):
        found = open_targets(list(map(str, specs)), python=python and str(python), root=root, variables=variables)
        targets.extend(found)
        return found[0] if len(found) == 1 else found

    yield open_
    for target in targets:
        target.tree.close()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_native("int f(void) { return 1; }", tmp_path_factory.mktemp("native") / "libf.so")


@pytest.mark.parametrize(
    ("files", "modules"),
    [
        ("a/__init__.py a/b/__init__.py a.libs/libz.so.1 tests/__init__.py setup.py ../../bin/x.py", "a"),
        ("google/protobuf/__init__.py google/protobuf/x.py google/_upb/_m.abi3.so", "google._upb._m google.protobuf"),
        ("nvidia/__init__.py nvidia/blas/__init__.py nvidia/blas/lib/libblas.so.12", "nvidia.blas"),
        ("nvidia/cu13/lib/libblas.so.13 nvidia/cu13/lib/libblas.so", ""),
        ("u.cpython-399-aarch64-linux-gnu.so w.cp311-win_amd64.pyd libplain.so 0a__mypyc.so", "u w"),
        ("a/__init__.cpython-311-x86_64-linux-gnu.so six.py __pycache__/six.cpython-311.pyc", "a six"),
    ],
)
def test_modules(tmp_path, opened, files, modules):
    install(tmp_path / "a/b/site", "nvidia-blas", files=dict.fromkeys(files.split(), ""))
    assert [package.modules for package in opened(tmp_path / "a/b/site").packages] == [tuple(modules.split())]


def test_metadata_is_read_up_to_its_description(tmp_path, opened):
    info = install(tmp_path, "my-demo", "2.0", tag="cp311-abi3-linux_x86_64", installer="uv")
    header = "Name: My.Demo\r\nVersion: 2.0\r\nLicense: x" + "\r\n  y" * 5000 + "\r\nRequires-Dist: a>1\r\n\r\n"
    write_files(info, {"METADATA": header + "Requires-Dist: prose\r\n"})
    (package,) = opened(tmp_path).packages
    assert (package.name, package.version, package.requires, package.installer) == ("My.Demo", "2.0", ("a>1",), "uv")
    assert package.tags == ("cp311-abi3-linux_x86_64",)


@pytest.mark.parametrize("garbage", [b"", b'"', b'\xff\0,,,\n"a,b\n,\n/\n..\nx,sha256=\xe9,\xc2\xb2\n'])
def test_spoiled_metadata_falls_back_on_the_folders_name(tmp_path, opened, garbage):
    write_files(install(tmp_path, "demo", "3.1"), dict.fromkeys(("METADATA", "RECORD", "WHEEL", "INSTALLER"), garbage))
    target = opened(tmp_path)
    assert (target.packages[0].name, target.packages[0].version) == ("demo", "3.1")
    assert [module for package in target.packages for module in package.modules] == ["demo"]
    assert all(file.size is None for file in Records(target).files(target.packages[0]))


def test_the_first_on_the_path_wins(tmp_path, opened):
    venv = make_venv(tmp_path / "venv")
    for name in ("demo", "copied"):
        install(venv, name, "1.0")
    install(tmp_path / "first", "demo", "2.0")
    write_files(tmp_path / "first", {"copied/__init__.py": "", "notes/a.txt": ""})
    target = opened(venv, PYTHONPATH=f"{tmp_path}/first")
    assert [(package.name, package.version) for package in target.packages] == [("demo", "2.0"), ("copied", None)]


def test_records(tmp_path, opened, library):
    venv = make_venv(tmp_path / "venv")
    natives = {"demo/_c.so": library, "demo.libs/libz-1a.so.1.2": library, "../../../bin/run": library}
    install(
        venv,
        "demo",
        files={"demo/__init__.py": "", 'demo/a,"b"': "text", "demo/x.so.py": "", "demo/libs.so": "INPUT(a)", **natives},
    )
    site = site_packages(venv)
    (site / "demo/_c.so").unlink()
    (tmp_path / "link").symlink_to(site / "demo.libs/libz-1a.so.1.2")
    target = opened(venv)
    records, (package,) = Records(target), target.packages
    paths = [f"{site}/demo/_c.so", f"{site}/demo.libs/libz-1a.so.1.2", f"{venv}/bin/run"]
    assert records.native_files(package) == paths
    for path in (*paths, f"{tmp_path}/link", f"{site}/demo/../demo.libs/libz-1a.so.1.2", f"{site}/demo/later.so"):
        assert records.owner(path) is package
    assert records.owner(str(library)) is None
    digest = hashlib.sha256(b"text").hexdigest()
    assert RecordedFile(path=f'{site}/demo/a,"b"', size=4, sha256=digest) in records.files(package)
    assert [records.display(path) for path in paths] == ["demo/_c.so", "demo.libs/libz-1a.so.1.2", paths[2]]


def test_egg_info_with_and_without_a_list_of_files(tmp_path, opened):
    files = {"a-1-py2.7.egg-info/installed-files.txt": "../x/__init__.py\n../x/_c.so\n./\n", "x/__init__.py": "1"}
    write_files(tmp_path, files | {"b-2.egg-info": "Name: b\nVersion: 2\n", "b/__init__.py": "", "b/_d.so": ""})
    target = opened(tmp_path)
    found = [(p.name, p.version, p.modules, Records(target).native_files(p)) for p in target.packages]
    assert found == [("a", "1", ("x",), [f"{tmp_path}/x/_c.so"]), ("b", "2", ("b",), [f"{tmp_path}/b/_d.so"])]


def conda_record(prefix, stem, paths):
    entries = [{"_path": path, "size_in_bytes": 1, "sha256": "ab", **extra} for path, extra in paths.items()]
    write_files(
        prefix, {f"conda-meta/{stem}.json": json.dumps({"files": list(paths), "paths_data": {"paths": entries}})}
    )


def test_conda(tmp_path, opened, library):
    site = "lib/python3.9/site-packages"
    write_files(tmp_path, {"bin/python3.9": library, "lib/python3.9/os.py": "", f"{site}/bare/__init__.py": ""})
    write_files(tmp_path, {"lib/python3.9/lib-dynload/m.cpython-39-x86_64-linux-gnu.so": "", "lib/libz.so.1": library})
    install(tmp_path / site, "torch", installer="conda")
    install(tmp_path / site, "again", installer="pip")
    conda_record(tmp_path, "pytorch-1.0-0", {f"{site}/torch-1.0.dist-info/RECORD": {}, "lib/libtorch.so": {}})
    conda_record(tmp_path, "again-1.0-0", {f"{site}/again-1.0.dist-info/RECORD": {}})
    conda_record(tmp_path, "removed-1-0", {f"{site}/removed-1.dist-info/RECORD": {}})
    conda_record(tmp_path, "py-bare-2-0", {f"{site}/bare/__init__.py": {}})
    changed = {"a": {"prefix_placeholder": "/x"}, "b": {"path_type": "softlink"}, "c": {"sha256_in_prefix": "cd"}}
    conda_record(tmp_path, "libzlib-1.3-h0_1", {"lib/libz.so.1": {}, **changed})
    target = opened(tmp_path)
    assert target.manager == "conda"
    assert [(p.name, p.installer, *p.modules) for p in target.packages] == [
        ("again", "pip", "again"),
        ("torch", "conda", "torch"),
        ("libzlib", "conda"),
        ("py-bare", "conda", "bare"),
    ]
    records = Records(target)
    assert records.owner(f"{tmp_path}/lib/libtorch.so").name == "torch"
    assert [file.size for file in records.files(records.owner(f"{tmp_path}/lib/libz.so.1"))] == [1, None, None, None]
    assert records.display(f"{tmp_path}/lib/libz.so.1") == "lib/libz.so.1"
    assert Records(opened(tmp_path / "lib/libz.so.1")).owner(f"{tmp_path}/lib/libz.so.1").name == "libzlib"


def test_a_conda_prefix_without_python(tmp_path, opened):
    conda_record(tmp_path, "tool-5-0", {"lib/libtool.so": {}})
    target = opened(tmp_path)
    assert (target.kind, target.packages[0].name, target.imports.interpreter.executable) == (
        "environment",
        "tool",
        None,
    )


def test_a_wheel(tmp_path, opened, library):
    files = {"demo/__init__.py": "", "demo-1.0.data/platlib/demo/_c.so": library}
    wheel = build_wheel(tmp_path, "demo", files=files, requires=["numpy"]).rename(tmp_path / "download")
    target = opened(wheel)
    records, (package,) = Records(target), target.packages
    assert (target.kind, package.modules, package.requires) == ("wheel", ("demo",), ("numpy",))
    (path,) = records.native_files(package)
    assert path == f"{target.imports.folders[0]}/demo/_c.so"
    assert target.tree.read_bytes(path) == target.tree.read_bytes(str(library))
    assert records.display(path) == "demo-1.0.data/platlib/demo/_c.so"


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("cp310-cp310-manylinux_2_17_aarch64.manylinux2014_aarch64", ((3, 10), "linux", "aarch64")),
        ("cp27-cp27mu-manylinux1_x86_64", ((2, 7), "linux", "x86_64")),
        ("cp38-abi3-macosx_11_0_universal2", (None, "darwin", None)),
        ("cp313-cp313t-win_amd64", ((3, 13), "win32", "x86_64")),
        ("py2.py3-none-any", (None, "linux", None)),
    ],
)
def test_a_wheels_tags_give_its_interpreter(tmp_path, opened, tag, expected):
    found = opened(build_wheel(tmp_path, "demo", tag=tag)).imports.interpreter
    assert (found.version, found.platform, found.arch, found.executable, found.suffixes) == (*expected, None, ())


@pytest.mark.parametrize("kind", ["wheel", "folder"])
def test_an_environment_lies_behind(tmp_path, opened, kind):
    venv = make_venv(tmp_path / "venv")
    install(venv, "other")
    spec = build_wheel(tmp_path, "demo") if kind == "wheel" else install(tmp_path / "site", "demo").parent
    target = opened(spec, python=python_of(venv))
    assert (target.kind, target.imports.folders) == (kind, (str(spec), str(site_packages(venv))))
    assert [package.name for package in target.packages] == ["demo"]
    assert Records(target).owner(f"{site_packages(venv)}/other/__init__.py").name == "other"


def test_a_folder_of_wheels(tmp_path, opened):
    wheels = [build_wheel(tmp_path, name) for name in "ab"]
    assert [target.label for target in opened(tmp_path)] == [wheel.name for wheel in wheels]
    wheels[1].write_bytes(wheels[1].read_bytes()[:100])
    assert [(skipped.file, skipped.blocking) for skipped in opened(tmp_path)[1].skipped] == [(str(wheels[1]), True)]
    with pytest.raises(WillrunError, match="not a whole zip"):
        opened(wheels[1])


def test_loose_files_in_a_build_tree(tmp_path, opened, library):
    compile_native("int g;", tmp_path / "obj/g.o", "-c", shared=False)
    subprocess.run([tool("ar"), "rc", tmp_path / "libg.a", tmp_path / "obj/g.o"], check=True)
    write_files(
        tmp_path, {"lib/libf.so.1": library, "out/tool": library, "lib/cut.so": "", "lib/libc.so": "GROUP ( a )"}
    )
    write_files(
        tmp_path, {".git/x": library, "v/pyvenv.cfg": "", "v/x.so": library, "A.class": b"\xca\xfe\xba\xbe\0\0\0A"}
    )
    write_files(tmp_path, {"pkg/__init__.py": "", "pkg/_c.so": library})
    (tmp_path / "lib/libf.so").symlink_to("libf.so.1")
    target = opened(tmp_path)
    assert list(map(Records(target).display, target.loose)) == [
        "lib/cut.so",
        "lib/libf.so.1",
        "libg.a",
        "obj/g.o",
        "out/tool",
    ]
    assert [package.name for package in target.packages] == ["pkg"]


def test_a_package_folder_is_that_package(tmp_path, opened, library):
    install(tmp_path / "site", "dist", files={"demo/__init__.py": "1", "demo/_c.so": library, "other.py": ""})
    write_files(tmp_path, {"src/top/__init__.py": "", "src/top/sub/__init__.py": "", "src/beside.py": ""})
    found = [opened(tmp_path / name) for name in ("site/demo", "src/top/sub")]
    assert [(p.name, p.version, p.modules, t.loose) for t in found for p in t.packages] == [
        ("dist", "1.0", ("demo",), ()),
        ("top.sub", None, ("top.sub",), ()),
    ]


def test_an_empty_folder(tmp_path, opened):
    target = opened(tmp_path)
    assert (target.kind, target.packages, target.loose, target.skipped) == ("folder", (), (), ())


def test_a_folder_that_cannot_be_listed_blocks(tmp_path, opened, monkeypatch):
    # Permissions do not stop root, which CI runs as.
    def native(_, path):
        if path.endswith("/closed"):
            raise PermissionError(13, "Permission denied")
        return path

    (tmp_path / "closed").mkdir()
    monkeypatch.setattr(HostTree, "_native", native)
    (skipped,) = opened(tmp_path).skipped
    assert (skipped.file, skipped.blocking) == (f"{tmp_path}/closed", True)
    assert "permission denied" in skipped.reason


def test_single_files(tmp_path, opened, library):
    write_files(tmp_path, {"plain": library, "empty.so": "", "cut.so.1": b"\x7fE", "notes.txt": "text"})
    for name in ("plain", "empty.so", "cut.so.1"):
        target = opened(tmp_path / name)
        assert (target.kind, target.loose) == ("binary", (f"{tmp_path}/{name}",))
    with pytest.raises(WillrunError, match="not a library"):
        opened(tmp_path / "notes.txt")
    with pytest.raises(UnreadableError, match="not a regular file"):
        opened("/dev/null")


def test_a_binary_knows_its_environment(tmp_path, opened, library):
    venv = make_venv(tmp_path / "venv")
    install(venv, "demo", files={"demo/_c.so": library})
    target = opened(site_packages(venv) / "demo/_c.so")
    assert (target.packages, target.imports.interpreter.prefix) == ((), str(venv))
    assert Records(target).owner(target.loose[0]).name == "demo"


def test_a_hosts_files_over_another_root(tmp_path, opened, library):
    root = str(write_files(tmp_path / "root", {"etc/name": "root's"}))
    for spec in (library, library.parent, build_wheel(tmp_path, "demo", files={"demo/_c.so": library})):
        target = opened(spec, root=root)
        path = (*target.loose, *(f for p in target.packages for f in Records(target).native_files(p)))[0]
        assert target.tree.read_bytes(path) == library.read_bytes()
        assert target.tree.read_text("/etc/name") == "root's"


def test_a_plain_library_is_a_module_only_with_the_entry_point(tmp_path, opened, library):
    for name in ("libreal", "real"):
        compile_native(f"void PyInit_{name}(void) {{}}", tmp_path / f"{name}.so")
    write_files(tmp_path, {"plugin.so": library})
    target = opened(tmp_path)
    assert [package.name for package in target.packages] == ["libreal", "real"]
    assert target.loose == (f"{tmp_path}/plugin.so",)


@pytest.mark.parametrize(("asked", "verdict"), [("conda-forge::server=8", "fails"), ("server-tools", "runs")])
def test_a_conda_program_counts_if_it_was_asked_for(tmp_path, asked, verdict):
    gone = compile_native("int f(void) { return 0; }", tmp_path / "libgone.so.1", "-Wl,-soname,libgone.so.1")
    server = compile_native("int f(void); int main(void) { return f(); }", tmp_path / "server", gone, shared=False)
    python = compile_native("int main(void) {}", tmp_path / "python", shared=False)
    prefix = write_files(tmp_path / "env", {"bin/python3.9": python, "lib/python3.9/os.py": "", "bin/server": server})
    write_files(prefix, {"conda-meta/history": f"# update specs: ['python', '{asked}']\n"})
    conda_record(prefix, "server-8-0", {"bin/server": {"size_in_bytes": server.stat().st_size}})
    assert willrun("check", prefix, "--json").json["verdict"] == verdict
