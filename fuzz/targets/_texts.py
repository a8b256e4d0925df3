"""What the targets for archives and text share: many files in one input, edits of documents, and a whole check."""

import copy
import io
import json
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from willrun._analysis.analysis import new_analysis
from willrun._model.errors import WillrunError
from willrun._model.findings import Report
from willrun._model.machine import Cpu, Machine, System
from willrun._model.options import Options
from willrun._report.as_json import report_json
from willrun._report.findings import write_report
from willrun._report.html import as_html
from willrun._report.markdown import as_markdown
from willrun._report.page import Page
from willrun._rules.judging import judge_analysis
from willrun._target.base import Target
from willrun._tree import BytesBlob, Tree
from willrun._tree.layers import LayerTree
from willrun._tree.tar import EntryBudget

MACHINE = Machine(
    cpu=Cpu(arch="x86_64", features=frozenset({"sse2"})),
    system=System(os="linux", libc="glibc", libc_version="2.31"),
    gpus=(),
)
OPTIONS = Options(machine="", variables={})
"""A described machine, so that nothing depends on this host."""

_ODD_VALUES: tuple[object, ...] = (
    None, True, 0, -1, 2**64, 1.5, float("inf"), "", " ", "\0", "\ud800", "\u00b2", "..", "/", "9" * 900, "9" * 5000,
    "(" * 900, "a/" * 3000, "2.999999999", [], [[]], [None], [""], [{}], {}, {"": {}},
)  # fmt: skip


def bundle(files: Mapping[str, str | bytes]) -> bytes:
    """Files as one text with no lengths or checksums, so that any mutation of it is again a set of files."""
    contents = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    return b"".join(b"\n==> %s\n%s" % (name.encode(), data) for name, data in contents.items())


def unbundle(data: bytes) -> dict[str, bytes]:
    parts = re.split(rb"\n==> ([^\n\0]+)\n", data)
    return {name.decode(errors="replace"): content for name, content in zip(parts[1::2], parts[2::2], strict=True)}


def tar_of(files: Mapping[str, bytes], tar_format: int = tarfile.PAX_FORMAT) -> bytes:
    """A name such as `a -> b` is a symbolic link, and `a => b` a hard one."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tar_format) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if link := re.fullmatch(r"(.*) ([-=])> (.*)", name):
                member.name, member.linkname = link[1], link[3]
                member.type = tarfile.SYMTYPE if link[2] == "-" else tarfile.LNKTYPE
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        end = archive.offset + 2 * tarfile.BLOCKSIZE
    return output.getvalue()[:end]


def tree_of(files: Mapping[str, bytes]) -> Tree:
    """A root that holds only these files, so that no fuzzed path leads to one of this host's."""
    tree = LayerTree(EntryBudget("files"))
    tree.add(BytesBlob("files", tar_of(files)), ("files",))
    return tree


@contextmanager
def folder_of(files: Mapping[str, bytes]) -> Iterator[Path]:
    """A temporary folder with those of the files that have plain names."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            if re.fullmatch(r"[a-z][a-z.]{0,40}[a-z]", name):
                Path(folder, name).write_bytes(content)
        yield Path(folder)


def edited(document: Any, edits: bytes) -> Any:
    """A copy with some values replaced, which gets past the syntax that stops nearly every mutation of its text.

    Each line is an edit: two bytes choose the place and one the value, or else the rest of the line is the value.
    """
    document = copy.deepcopy(document)
    places = list(_places(document))
    for edit in edits.split(b"\n")[:16]:
        if len(edit) >= 3:
            holder, key = places[int.from_bytes(edit[:2], "little") % len(places)]
            text = edit[3:].decode(errors="replace")
            if edit[2] < 128:
                holder[key] = copy.deepcopy(_ODD_VALUES[edit[2] % len(_ODD_VALUES)])
            else:
                holder[key] = holder[key] + text if edit[2] & 1 and isinstance(holder[key], str) else text
    return document


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def render(report: Report, as_text: Callable[..., None] = write_report) -> None:
    """Every format."""
    as_text(Page(60), report, verbose=False)
    json.dumps(report_json(report), allow_nan=False)
    as_markdown(report, as_text, verbose=True)
    as_html(report, as_text, verbose=True)


def check(target: Target) -> None:
    with closing(target.tree), closing(new_analysis(target, MACHINE, OPTIONS)) as analysis:
        render(judge_analysis(analysis, (), lambda _: None))


def split(data: bytes) -> tuple[bytes, bytes]:
    """The first byte says how to take the rest."""
    if not data:
        raise WillrunError("no input")
    return data[:1], data[1:]
