"""Readers for what installers leave behind: metadata headers and lists of files."""

import binascii
import posixpath
import re
from contextlib import suppress
from typing import Any

from willrun._model.documents import parse_json, within_limits
from willrun._model.environment import RecordedFile
from willrun._target.native import peek
from willrun._target.system import join
from willrun._tree import Tree
from willrun._tree.paths import MAX_DEPTH, is_overlong

MAX_HEADER = 1 << 20
MAX_RECORDED = 1_000_000
"""Lines of one list of files. The largest packages have about 50,000."""
_MAX_FIELD = 255
"""A name, version or tag is a part of a file's name."""
_FIELD = re.compile(r"^(Name|Version|Requires-Dist|Tag):[ \t]*(.*)", re.MULTILINE | re.IGNORECASE)
_WHEEL_DATA = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")


def installed_place(member: str) -> str:
    """Where a wheel's member lands, relative to site-packages."""
    return _WHEEL_DATA.sub("", member) if ".data/" in member else member


def read_header(tree: Tree, path: str) -> dict[str, list[str]]:
    """The fields that willrun uses, by lower-case name. The description that follows the header is not read."""
    for length in (8 << 10, MAX_HEADER):
        data = peek(tree, path, length)
        header, end, _ = data.replace(b"\r\n", b"\n").partition(b"\n\n")
        if end or len(data) < length:
            break
    fields: dict[str, list[str]] = {}
    for key, value in _FIELD.findall(header.decode("utf-8", "replace")):
        key, value = key.lower(), value.strip()
        if value and (key == "requires-dist" or len(value) <= _MAX_FIELD):
            with suppress(ValueError):
                within_limits(value)
                fields.setdefault(key, []).append(value)
    return fields


def _lines(text: str) -> list[str]:
    """The lines of a file list, or none if it is past the limit. A name may hold any control but a newline."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n", MAX_RECORDED + 1)
    if len(lines) > MAX_RECORDED + 1:
        return []
    return [line for line in lines if line and (len(line) <= 2 * MAX_DEPTH or not is_overlong(line))]


def record_rows(text: str) -> list[list[str]]:
    """The rows of a RECORD file: path, hash and size."""
    return [_quoted_row(line) if line[0] == '"' else line.rsplit(",", 2) for line in _lines(text)]


def _quoted_row(line: str) -> list[str]:
    name, _, rest = line[1:].partition('",')
    return [name.replace('""', '"'), *rest.split(",", 2)]


def _egg_files(tree: Tree, metadata: str) -> list[str] | None:
    text = tree.read_text(f"{metadata}/installed-files.txt")
    own = posixpath.basename(metadata)
    return None if text is None else [join(own, line) for line in _lines(text) if not line.endswith("/")]


def recorded_names(tree: Tree, metadata: str) -> list[str] | None:
    """The files of a `.dist-info` or `.egg-info`, relative to its folder, or None if it lists none."""
    text = tree.read_text(f"{metadata}/RECORD")
    if not text:
        return _egg_files(tree, metadata)
    if '"' in text or ".data/" in text:
        return [installed_place(row[0]) for row in record_rows(text)]
    return [line.partition(",")[0] for line in _lines(text)]


def recorded_files(tree: Tree, metadata: str) -> list[RecordedFile] | None:
    """The files of a `.dist-info` or `.egg-info` with their sizes and hashes, or None if it lists none."""
    folder = posixpath.dirname(metadata)
    text = tree.read_text(f"{metadata}/RECORD")
    if not text:
        names = _egg_files(tree, metadata)
        return None if names is None else [RecordedFile(path=locate(tree, folder, name)) for name in names]
    return [
        RecordedFile(path=locate(tree, folder, installed_place(name)), size=_size(size), sha256=_digest(digest))
        for name, digest, size, *_ in ((*row, "", "") for row in record_rows(text))
        if name and not name.endswith("/")
    ]


def locate(tree: Tree, folder: str, name: str) -> str:
    """The path of a recorded name."""
    if not name.startswith((".", "/")) and "/." not in name:
        return f"{folder.rstrip('/')}/{name}"
    path = join(folder, name)
    # `pip install --target` moves scripts and data into the folder after it has written the record.
    if name.startswith("../") and tree.stat(path) is None and tree.stat(moved := join(folder, name.replace("../", ""))):
        return moved
    return path


def _size(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None


def _digest(text: str) -> str | None:
    algorithm, _, value = text.partition("=")
    if algorithm != "sha256":
        return None
    # The standard asks for base64, but some build tools write hexadecimal.
    if re.fullmatch("[0-9a-f]{64}", value):
        return value
    try:
        digest = binascii.a2b_base64(value.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return None
    return digest.hex() if len(digest) == 32 else None


def conda_names(text: str) -> list[str]:
    """The `files` of a conda record, without parsing the much longer rest."""
    import json

    start = re.search(r'"files":\s*(?=\[)', text)
    try:
        names = json.JSONDecoder().raw_decode(text, start.end())[0] if start else []
    except (ValueError, RecursionError):
        return []
    return [name for name in names if isinstance(name, str) and (len(name) <= 2 * MAX_DEPTH or not is_overlong(name))]


def conda_files(tree: Tree, record: str) -> list[RecordedFile]:
    """The files of a conda record, with the size and hash of those that conda installs unchanged."""
    prefix = join(record, "../..")
    text = tree.read_text(record) or ""
    try:
        details: dict[str, Any] = {entry["_path"]: entry for entry in parse_json(text)["paths_data"]["paths"]}
    except (ValueError, KeyError, TypeError):
        details = {}
    files = []
    for name in conda_names(text):
        # The details of a noarch package may keep the paths that it had in its archive.
        entry = details.get(name) or details.get(name[max(name.find("site-packages/"), 0) :], {})
        size, digest = entry.get("size_in_bytes"), entry.get("sha256")
        is_verbatim = (
            entry.get("path_type", "hardlink") == "hardlink"
            and "prefix_placeholder" not in entry
            and entry.get("sha256_in_prefix", digest) == digest
            and isinstance(size, int)
            and isinstance(digest, str)
        )
        path = locate(tree, prefix, name)
        files.append(RecordedFile(path=path, size=size, sha256=digest) if is_verbatim else RecordedFile(path=path))
    return files
