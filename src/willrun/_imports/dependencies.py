"""Records what a walk asks of its surroundings, so that the cache can tell which walks a change touches."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from willrun._model.errors import UnreadableError
from willrun._model.loads import LibraryFinder
from willrun._target.base import ImportPath
from willrun._tree import Blob, Kind, Stat, Tree
from willrun._tree.base import MAX_TEXT
from willrun._tree.observations import WatchedVariables

Unit = Hashable
"""What questions are charged to: the name of a top-level module, or the key of a walk."""
Topic = Literal[
    "module", "releases", "listing", "kind", "content", "link", "variable", "lacks library", "find library", "anything"
]
Question = tuple[Topic, str]


def without_bytecode(entries: Mapping[str, Kind]) -> Mapping[str, Kind]:
    """A listing without `__pycache__`, which appears when a package is first imported and changes no import."""
    if "__pycache__" not in entries:
        return entries
    return {name: kind for name, kind in entries.items() if name != "__pycache__"}


class Dependencies:
    """The questions that were asked while the code of each unit ran. Asking for a module is depending on its unit."""

    def __init__(self) -> None:
        self.questions: defaultdict[Unit, set[Question]] = defaultdict(set)
        self.asked: set[Question] = set()
        """The questions of the unit that is running."""
        self.altered: set[Unit] = set()
        """The packages whose state the code of another has changed."""

    @contextmanager
    def running(self, unit: Unit) -> Iterator[None]:
        """Charge questions to a unit meanwhile."""
        outer, self.asked = self.asked, self.questions[unit]
        try:
            yield
        finally:
            self.asked = outer

    def uses(self, module: str) -> None:
        """Note that the running unit depends on a module."""
        self.asked.add(("module", module.partition(".")[0]))

    def alters(self, module: str, by: str) -> None:
        """Note that running the module `by` has changed what later users of `module` see."""
        top, other = module.partition(".")[0], by.partition(".")[0]
        if top != other:
            self.altered.add(top)
            self.questions[top].add(("module", other))
            self.uses(module)

    def variable(self, name: str, value: str | None) -> None:
        self.asked.add(("variable", name))

    def spoil(self) -> None:
        """Note that the running unit has seen something which cannot be checked again."""
        self.asked.add(("anything", ""))

    def watching(self, path: ImportPath) -> ImportPath:
        """The import path, with files and variables that record what is asked of them."""
        return replace(path, tree=_WatchedTree(path.tree, self), variables=WatchedVariables(path.variables, self))


class WatchedLibraries:
    """A LibraryFinder that records what is asked of it."""

    def __init__(self, finder: LibraryFinder, dependencies: Dependencies) -> None:
        self._finder, self._dependencies = finder, dependencies

    def lacks(self, name: str) -> bool:
        self._dependencies.asked.add(("lacks library", name))
        return self._finder.lacks(name)

    def find_library(self, stem: str) -> str | Literal[False] | None:
        self._dependencies.asked.add(("find library", stem))
        return self._finder.find_library(stem)


class _WatchedTree(Tree):
    """A tree that records what is asked of it."""

    def __init__(self, tree: Tree, dependencies: Dependencies) -> None:
        super().__init__()
        self._tree, self._dependencies = tree, dependencies
        self._listings: dict[str, Mapping[str, Kind]] = {}

    def entries(self, directory: str) -> Mapping[str, Kind]:
        self._dependencies.asked.add(("listing", directory))
        if directory not in self._listings:
            self._listings[directory] = without_bytecode(self._tree.entries(directory))
        return self._listings[directory]

    def listing_failure(self, directory: str) -> UnreadableError | None:
        self._dependencies.asked.add(("listing", directory))
        return self._tree.listing_failure(directory)

    def stat(self, path: str) -> Stat | None:
        """Only the kind of a file is recorded, so only that is given."""
        self._dependencies.asked.add(("kind", path))
        stat = self._tree.stat(path)
        return stat and Stat(stat.kind, 0, ())

    def resolve(self, path: str) -> str:
        self._dependencies.asked.add(("link", path))
        return self._tree.resolve(path)

    def link_target(self, path: str) -> str | None:
        self._dependencies.spoil()
        return self._tree.link_target(path)

    def open(self, path: str) -> Blob:
        self._dependencies.asked.add(("content", path))
        try:
            return self._tree.open(path)
        except UnreadableError:
            self._note_failure(path)
            raise

    def read_bytes(self, path: str, limit: int = MAX_TEXT) -> bytes:
        self._dependencies.asked.add(("content", path))
        try:
            return self._tree.read_bytes(path, limit)
        except UnreadableError:
            self._note_failure(path, limit)
            raise

    def _note_failure(self, path: str, limit: int | None = None) -> None:
        """A file that is there, and not too large, may be readable the next time."""
        if (stat := self._tree.stat(path)) and (limit is None or stat.size <= limit):
            self._dependencies.spoil()
