"""The views of files: the host, another root, a zip archive, and one mounted in another."""

import contextlib
import errno
import os
import random
import zipfile

import pytest

from tests.support.environments import write_files
from willrun._model.errors import DamagedError, ForbiddenError, UnreadableError
from willrun._tree import HostTree, Kind, MountedTree, RootTree
from willrun._tree.archive import ZipTree


def make_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return str(path)


def test_resolve_agrees_with_the_kernel(tmp_path):
    write_files(tmp_path, {"a/b/file": "x"})
    (tmp_path / "deep").symlink_to("a/b")
    (tmp_path / "a/absolute").symlink_to(tmp_path / "deep")
    for name in ("deep/file", "deep/../b/file", "a/absolute/./file", "a//absolute/.."):
        assert HostTree().resolve(f"{tmp_path}/{name}") == os.path.realpath(f"{tmp_path}/{name}")


def test_links_stay_inside_a_root(tmp_path):
    write_files(tmp_path, {"root/etc/name": "inside", "etc/name": "outside"})
    (tmp_path / "root/absolute").symlink_to("/etc/name")
    (tmp_path / "root/climbing").symlink_to("../etc/name")
    (tmp_path / "root/host").symlink_to(tmp_path / "etc/name")
    tree = RootTree(str(tmp_path / "root"))
    assert [tree.read_text(path) for path in ("/absolute", "/climbing", "/../etc/name")] == ["inside"] * 3
    assert tree.stat("/host") is None


@pytest.mark.parametrize("kind", ["host", "root", "mounted"])
def test_loops_and_fifos_are_unreadable(tmp_path, kind):
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "fifo")
    tree, folder = {
        "host": (HostTree(), str(tmp_path)),
        "root": (RootTree(str(tmp_path)), ""),
        "mounted": (MountedTree(HostTree(), "/shown", HostTree(), str(tmp_path)), "/shown"),
    }[kind]
    assert tree.stat(f"{folder}/loop") is None
    assert list(tree.walk(folder or "/")) == []
    for name in ("loop", "fifo", "absent", "nul\0"):
        with pytest.raises(UnreadableError):
            tree.open(f"{folder}/{name}")


def test_walk_is_ordered_and_does_not_follow_folder_links(tmp_path):
    write_files(tmp_path, {"b/x": "", "a/y": "", "z": "", "skip/w": ""})
    (tmp_path / "a/up").symlink_to("..")
    (tmp_path / "link").symlink_to("z")
    walked = RootTree(str(tmp_path)).walk("/", lambda path: path != "/skip")
    assert list(walked) == ["/link", "/z", "/a/y", "/b/x"]


@pytest.mark.parametrize("size", [100, 3 << 20])
def test_blobs_read_the_same_on_disk_and_in_a_zip(tmp_path, size):
    data = random.Random(0).randbytes(size)
    write_files(tmp_path, {"p/f": data})
    for tree in (RootTree(str(tmp_path)), ZipTree(HostTree(), make_zip(tmp_path / "a.zip", {"p/f": data}))):
        assert tree.head("/p/f", 4) == data[:4]
        with tree.open("/p/../p/f") as blob:
            tree.close()
            reads = [blob.read(*span) for span in ((5, 10), (size - 3, 10), (size + 1, 1), (-4, 2), (0, -1))]
        assert reads == [data[5:15], data[-3:], b"", b"", b""]


def test_member_names_cannot_leave_the_archive(tmp_path):
    tree = ZipTree(HostTree(), make_zip(tmp_path / "a.zip", {"../up": "", "/abs": "", "a//b": "", "..": "", "d/": ""}))
    assert list(tree.walk("/")) == ["/abs", "/up", "/a/b"]
    assert tree.is_dir("/")
    assert tree.member_name("/up") == "../up"
    tree.close()


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_spoiled_zip_gives_the_true_bytes_or_our_error(tmp_path, compression):
    content = b"abcdefgh" * 50
    make_zip(tmp_path / "a.zip", {"p/f": content}, compression)
    whole = (tmp_path / "a.zip").read_bytes()
    spoiled = [whole[:n] for n in range(len(whole))]
    spoiled += [whole[:n] + bytes([whole[n] ^ flip]) + whole[n + 1 :] for n in range(len(whole)) for flip in (1, 255)]
    for data in spoiled:
        (tmp_path / "b.zip").write_bytes(data)
        with contextlib.suppress(UnreadableError), contextlib.closing(ZipTree(HostTree(), f"{tmp_path}/b.zip")) as tree:
            assert tree.read_bytes("/p/f") == content


def test_a_member_past_the_limit_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("willrun._tree.archive.MAX_MEMBER_SIZE", 3 << 20)
    tree = ZipTree(HostTree(), make_zip(tmp_path / "a.zip", {"f": bytes(4 << 20)}))
    with pytest.raises(UnreadableError, match="past the limit"):
        tree.open("/f")
    tree.close()


def test_errors_in_a_mounted_zip_name_the_outer_path(tmp_path):
    path = make_zip(tmp_path / "a.zip", {"f": "content", "g": "fine"}, zipfile.ZIP_STORED)
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"content", b"spoiled"))
    tree = MountedTree(HostTree(), path, ZipTree(HostTree(), path))
    with pytest.raises(DamagedError) as raised:
        tree.open(f"{path}/f")
    assert raised.value.path == f"{path}/f"
    assert tree.open(f"{path}/g").path == f"{path}/g"
    tree.close()


def test_links_lead_across_a_mount(tmp_path):
    write_files(tmp_path, {"root/usr/lib/c": "root's", "root/var/home/other": "", "env/own": "env's"})
    (tmp_path / "root/home").symlink_to("var/home")
    (tmp_path / "root/into").symlink_to("/home/me/env/own")
    (tmp_path / "env/out").symlink_to("/usr/lib/c")
    tree = MountedTree(RootTree(str(tmp_path / "root")), "/home/me/env", HostTree(), str(tmp_path / "env"))
    assert tree.read_text("/home/me/env/out") == "root's"
    assert tree.read_text("/into") == "env's"
    assert tree.entries("/home") == {"other": Kind.FILE, "me": Kind.DIRECTORY}
    assert tree.is_dir("/home/me")


@pytest.mark.parametrize(("number", "forbidden"), [(errno.EACCES, True), (errno.EIO, False)])
def test_a_refusal_has_its_own_type_in_any_language(tmp_path, monkeypatch, number, forbidden):
    def fail(*_):
        raise OSError(number, "Keine Berechtigung")

    write_files(tmp_path, {"a/file": "x"})
    tree = MountedTree(HostTree(), "/mounted", HostTree(), str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", fail)
        patch.setattr(os, "open", fail)
        assert (tree.is_forbidden("/mounted/a"), tree.listing_error("/mounted/a")) == (forbidden, "keine Berechtigung")
        with pytest.raises(UnreadableError) as failure:
            tree.open("/mounted/a/file")
    assert isinstance(failure.value, ForbiddenError) == forbidden
