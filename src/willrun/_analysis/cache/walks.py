"""Keeps each import walk until one of the questions that it depends on gets another answer."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from hashlib import sha256

from willrun._analysis.cache.facts import FactCache
from willrun._imports import Dependencies, Finder, Question, Unit, without_bytecode
from willrun._model.loads import ImportTrace, LibraryFinder
from willrun._target.base import Target
from willrun._tree.observations import variable_mark

_EVERY_WALK = ""
"""The unit of the files that are outside the import path."""
_UNKNOWN = "unknown"
"""An answer that never counts as unchanged."""


class WalkCache:
    """The stored walks of one walker, as a graph of units: top-level modules, walks, and single questions.

    A unit is stale if one of its questions has another answer now, or if it uses a stale unit.
    """

    def __init__(self, cache: FactCache, target: Target, libraries: LibraryFinder, group: Hashable) -> None:
        path = self._path = target.imports
        self._cache, self._tree, self._libraries, self._modules = cache, path.tree, libraries, Finder(path)
        folders = {*path.folders, *map(path.tree.resolve, path.folders)}
        self._folders = sorted((f"{folder}/" for folder in folders), key=len, reverse=True)
        self._name = (
            "walks",
            target.label,
            group,
            path.interpreter,
            path.folders,
            tuple(path.redirects.items()),
            path.script,
        )
        self._traces: dict[Unit, tuple[ImportTrace, ...]] = {}
        self._uses: dict[Unit, set[Unit]] = {}
        self._answers: dict[Unit, dict[Question, object]] = {}
        self._altered: set[Unit] = set()

    def valid_walks(self, wanted: Iterable[Unit]) -> dict[Unit, tuple[ImportTrace, ...]]:
        """Load the walks, drop what is stale, and return those of the wanted ones that are left."""
        if (entry := self._cache.take(self._name)) is None:
            return {}
        traces, uses, answers, altered = entry
        changed = {unit for unit, asked in answers.items() if not self._still_hold(asked)}
        if _EVERY_WALK in changed:
            return {}
        users: dict[Unit, set[Unit]] = {}
        for user, units in uses.items():
            for unit in units:
                users.setdefault(unit, set()).add(user)
        stale = _reachable(changed, users)
        self._traces = {unit: traces[unit] for unit in wanted if unit in traces and unit not in stale}
        needed = _reachable([*self._traces, _EVERY_WALK], uses)
        self._uses = {unit: units for unit, units in uses.items() if unit in needed}
        self._answers = {unit: asked for unit, asked in answers.items() if unit in needed}
        self._altered = altered & needed
        return dict(self._traces)

    def may_join(self, new: Iterable[Unit], dependencies: Dependencies) -> bool:
        """Whether walks that were made apart from the valid ones are as if all had been made together.

        They may not be, if both use a package whose state another has changed.
        """
        altered = self._altered | dependencies.altered
        used = _reachable(new, {unit: set(map(self._owner, asked)) for unit, asked in dependencies.questions.items()})
        return not altered & used & _reachable(self._traces, self._uses)

    def clear(self) -> None:
        """Forget the valid walks, as they are made again."""
        self._traces, self._uses, self._answers, self._altered = {}, {}, {}, set()

    def save(self, traces: dict[Unit, tuple[ImportTrace, ...]], dependencies: Dependencies) -> None:
        """Store the walks, adding what the new ones have asked."""
        owners: dict[Question, Unit] = {}
        for unit, questions in dependencies.questions.items():
            for question in questions.difference(owners):
                owner = owners[question] = self._owner(question)
                self._answers.setdefault(owner, {})[question] = self._answer(question)
            self._uses.setdefault(unit, set()).update(map(owners.__getitem__, questions))
        self._cache.put({self._name: (traces, self._uses, self._answers, self._altered | dependencies.altered)})

    def _still_hold(self, answers: Mapping[Question, object]) -> bool:
        return all(answer != _UNKNOWN and answer == self._answer(question) for question, answer in answers.items())

    def _owner(self, question: Question) -> Unit:
        """The unit that a question is about. One about a file goes to its package, whoever asked it first."""
        kind, subject = question
        if kind == "module":
            return subject
        if kind not in ("listing", "kind", "content", "link") or subject in self._path.folders:
            return question
        for folder in self._folders:
            if subject.startswith(folder):
                return subject[len(folder) :].partition("/")[0].partition(".")[0]
        return _EVERY_WALK

    def _answer(self, question: Question) -> object:
        tree = self._tree
        match question:
            case "content", path:
                return (self._cache.version(path) or _UNKNOWN) if tree.is_file(path) else None
            case "listing", folder:
                listed = sorted(f"{name}/{kind.value}" for name, kind in without_bytecode(tree.entries(folder)).items())
                return sha256("/".join(listed).encode("utf-8", "surrogatepass")).digest(), tree.listing_error(folder)
            case "kind", path:
                return (stat := tree.stat(path)) and stat.kind.value
            case "link", path:
                return tree.resolve(path)
            case "module", name:
                return tuple(self._modules.top_level(name))
            case "releases", folder_and_package:
                return self._modules.releases(folder_and_package)
            case "variable", name:
                return variable_mark(self._path.variables.get(name))
            case "lacks library", name:
                return self._libraries.lacks(name)
            case "find library", stem:
                return self._libraries.find_library(stem)
        return _UNKNOWN


def _reachable(start: Iterable[Unit], edges: Mapping[Unit, Collection[Unit]]) -> set[Unit]:
    found = set(start)
    pending = list(found)
    while pending:
        new = [unit for unit in edges.get(pending.pop(), ()) if unit not in found]
        found.update(new)
        pending += new
    return found
