"""What packages have compiled on this machine."""

import re

from willrun._analysis.analysis import Analysis
from willrun._knowledge.frameworks import Cache, framework_of
from willrun._model.environment import Package, canonical

_MAX_FILES = 200
"""Theano keeps thousands of modules. They are all compiled alike."""


def cached_binaries(analysis: Analysis, package: Package) -> list[str]:
    cache = framework_of(canonical(package.name)).cache
    folder = _folder(analysis, cache) if cache and analysis.target.kind == "environment" else None
    if cache is None or folder is None:
        return []
    major, minor = (analysis.target.imports.interpreter.version or (r"\d", r"\d+"))[:2]
    own, any_python = (
        re.compile(cache.for_python.format(major=a, minor=b)) for a, b in ((major, minor), (r"\d", r"\d+"))
    )

    def enter(path: str) -> bool:
        name = path.rpartition("/")[2]
        return bool(own.fullmatch(name) or not any_python.fullmatch(name))

    paths = [path for path in analysis.tree.walk(folder, enter) if path.endswith(".so")]
    return sorted(paths, key=lambda path: "/tmp" in path[len(folder) :])[:_MAX_FILES]


def _folder(analysis: Analysis, cache: Cache) -> str | None:
    variables = analysis.target.imports.variables
    home = variables.get("HOME")
    if named := re.search(cache.pattern, variables.get(cache.variable, "")):
        folder = re.sub("^~", lambda _: home or "~", named[1].strip())
    elif cache.folder.startswith(".cache/") and variables.get("XDG_CACHE_HOME"):
        folder = variables["XDG_CACHE_HOME"] + cache.folder.removeprefix(".cache")
    else:
        folder = f"{home}/{cache.folder}" if home else ""
    return folder.rstrip("/") if folder.startswith("/") and folder.strip("/") else None
