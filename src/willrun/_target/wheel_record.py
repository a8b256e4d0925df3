"""A wheel's RECORD as an installer would write it: installers go by the archive's members, not by the list in it."""

import csv
import io
import posixpath

from willrun._target.environment.metadata import record_rows
from willrun._tree.archive import ZipTree


def restate_record(archive: ZipTree, metadata: str) -> None:
    """List every member where it lands. A listed file that is absent stays, as damage, unless it is only data."""
    site, record = posixpath.dirname(metadata), f"{metadata}/RECORD"
    if not metadata.endswith(".dist-info"):
        return
    listed = {row[0]: row[1:3] for row in record_rows(archive.read_text(record) or "")}
    start = site.rstrip("/") + "/"
    rows = []
    for path in archive.walk("/"):
        name = path[len(start) :] if path.startswith(start) else posixpath.relpath(path, site)
        facts = listed.pop(archive.member_name(path) or "", ["", ""])
        rows.append([name, *(["", ""] if path == record else facts)])
    rows += [[name, *facts] for name, facts in listed.items() if not name.partition("/")[0].endswith(".data")]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    archive.put(record, text.getvalue().encode("utf-8", "surrogateescape"))
