"""Checks the table of system libraries against the contents of Debian's and conda-forge's real packages.

Run it on Debian 12 with apt-file (after `apt-file update`) and micromamba. It prints each row whose package lacks the
library. A library of a version that the distribution no longer has is listed too, and is no fault of the table.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from willrun._knowledge.libraries import lookup_library
from willrun._knowledge.tables import read_table


def examples(pattern: str) -> Iterator[str]:
    """Each name that a pattern stands for, with `#` left in."""
    if choice := re.search(r"\{([^}]*)\}", pattern):
        for word in choice[1].split(","):
            yield from examples(pattern.replace(choice[0], word, 1))
    else:
        yield pattern


def matches(name: str, files: set[str]) -> list[str]:
    return [file for file in files if re.fullmatch(re.escape(name).replace(r"\#", r"[\d.]+"), file)]


def debian_owners() -> dict[str, set[str]]:
    listing = subprocess.check_output(["apt-file", "search", "--regexp", r"lib.*/lib[^/]*\.so[.0-9]*$"], text=True)
    owners: dict[str, set[str]] = {}
    for package, _, path in (line.partition(": ") for line in listing.splitlines()):
        owners.setdefault(path.rpartition("/")[2], set()).add(package)
    return owners


def conda_files(spec: str) -> set[str]:
    """The names of the files that installing a package brings, with its dependencies."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["micromamba", "create", "-qy", "-c", "conda-forge", "-p", f"{folder}/env", spec], check=False)
        records = (json.loads(path.read_text()) for path in Path(folder).glob("env/conda-meta/*.json"))
        return {file.rpartition("/")[2] for record in records for file in record["files"]}


def main(sources: list[str]) -> None:
    rows = read_table("system_libraries.tsv")
    if "debian" in sources:
        owners = debian_owners()
        for name in (name for row in rows if row[2] for name in examples(row[0])):
            found = ((file, lookup_library(file)) for file in matches(name, set(owners)))
            if not any(known and known.debian in owners[file] for file, known in found):
                print("debian", name, "is in", sorted(owners.get(name, ())) or "no package", flush=True)
    for spec in sorted({row[5] for row in rows if row[5] and "{" not in row[5]}) if "conda" in sources else ():
        files = conda_files(spec)
        for name in (name for row in rows if row[5] == spec for name in examples(row[0])):
            if not matches(name, files):
                others = sorted(matches(f"{name.partition('.so')[0]}.so.#", files))
                print("conda", spec, "lacks", name, "and has", others, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["debian", "conda"])
