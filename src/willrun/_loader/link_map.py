"""What is loaded in a modelled process, and the outcome of each load."""

from dataclasses import dataclass, field

from willrun._binary.store import NativeFile
from willrun._loader.search import Loaded, Search
from willrun._model.faults import Fault


@dataclass
class Opening:
    """The outcome of starting a program or of one `dlopen`."""

    root: Loaded | None = None
    scope: list[Loaded] = field(default_factory=list)
    """The root and all that it needs, breadth first."""
    fresh: list[Loaded] = field(default_factory=list)
    """Those of them that were not in the process before."""
    faults: list[Fault] = field(default_factory=list)
    lazy: bool = False
    """Whether functions are bound at their first call."""

    def in_initializer_order(self) -> list[Loaded]:
        """The fresh objects, each after those that it needs."""
        order: list[Loaded] = []
        waiting = set(self.fresh)
        stack = [(member, False) for member in reversed(self.fresh)]
        while stack:
            member, expanded = stack.pop()
            if expanded:
                order.append(member)
            elif member in waiting:
                waiting.remove(member)
                stack += [(member, True), *((need, False) for need in member.needs.values())]
        return order


class LinkMap:
    """The objects that one process has loaded, by name and by file."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.program: Loaded | None = None
        self.startup = Opening(lazy=True)
        self.global_scope: list[Loaded] = []
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[NativeFile, Loaded] = {}

    def loaded(self) -> list[Loaded]:
        return list(self._by_file.values())

    def named(self, name: str) -> Loaded | None:
        """The object that is already loaded under a name, if any."""
        return self._by_name.get(name)

    def provider_of(self, name: str, requester: Loaded) -> Loaded | None:
        """The object that stands for a library that another one names."""
        return requester.needs.get(name) or self.named(name)
