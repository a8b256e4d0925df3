"""Links conda packages into a scratch copy without the solver, which would run their scripts."""

import json
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from willrun._fix.installers.cloning import clone, walk
from willrun._fix.installers.conda import Record, stem
from willrun._fix.installers.scratch import Scratch


def unlink_packages(scratch: Scratch, records: Sequence[Record]) -> None:
    """Remove installed packages. `records` are those of `conda-meta`, which list their files."""
    prefix = scratch.layout.prefix
    names = [name for record in records for name in (*record.get("files", ()), f"conda-meta/{stem(record)}.json")]
    scratch.clear(os.path.normpath(os.path.join(prefix, name)) for name in names)


def link_package(scratch: Scratch, folder: str) -> None:
    """Link an unpacked package's files. Paths that the solver would write into them stay placeholders."""
    prefix = scratch.layout.prefix
    record = json.loads(Path(folder, "info/repodata_record.json").read_bytes())
    site = os.path.relpath(scratch.layout.site, prefix)
    files = {}
    for path, status in walk(folder):
        name = os.path.relpath(path, folder)
        if not stat.S_ISDIR(status.st_mode) and not name.startswith("info/"):
            files[site + name.removeprefix("site-packages") if name.startswith("site-packages/") else name] = path
    for name, source in files.items():
        path = os.path.join(prefix, name)
        scratch.clear([path])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not os.path.islink(source):
            clone(source, path)
        elif not os.path.lexists(path):
            os.symlink(os.readlink(source), path)
    Path(prefix, "conda-meta", f"{stem(record)}.json").write_text(json.dumps({**record, "files": list(files)}))
