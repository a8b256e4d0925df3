"""A file that is cut short at any moment of a check."""

import os

import pytest

import willrun
from fuzz import binaries, gpu_samples
from tests.support.tools import tool
from willrun._tree.host import FileBlob


@pytest.mark.parametrize("kind", ["extension", "gpu"])
def test_a_file_that_shrinks_at_any_read_gives_a_report(tmp_path, monkeypatch, kind):
    tool("clang"), tool("ld.lld", "lld")
    data = (binaries.elf_files(tmp_path, "x86_64") if kind == "extension" else gpu_samples.libraries(tmp_path))[0]
    path, read, reads = binaries.base_library(tmp_path).with_name("_c.so"), FileBlob.read, []

    def shrinking(blob, offset, length):
        if blob.path == str(path):
            reads.append(offset)
            if len(reads) == moment:
                os.truncate(path, 0)
        return read(blob, offset, length)

    def check():
        reads.clear()
        path.write_bytes(data)
        return willrun.check(path, cpu="westmere", gpu=["T4"], driver="535", no_config=True)

    monkeypatch.setattr(FileBlob, "read", shrinking)
    moment = 0
    whole, total, noticed = check(), len(reads), 0
    for moment in range(2, total + 1, 3):
        report = check()
        noticed += "shrank" in repr(report)
        assert report.verdict != "runs" or whole.verdict == "runs", moment
    assert noticed > 3
