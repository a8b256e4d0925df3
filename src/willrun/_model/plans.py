"""Changes to an environment, as values: what `fix` proposes and what `--apply` carries out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Carried out in this order: uninstall, install, then the variables."""

    install: tuple[str, ...] = ()
    """Exact pins (`name==version`) of every package that changes or is added, dependencies included."""
    uninstall: tuple[str, ...] = ()
    reinstall: tuple[str, ...] = ()
    """The names, among `install`, whose files must be laid down even if that version is already there."""
    index: str | None = None
    """An index that the pins need besides the user's own. It holds no credentials."""
    torch_backend: str | None = None
    """uv's name for that index, if it is one of PyTorch's: `cu126`."""
    variables: tuple[tuple[str, str | None], ...] = ()
    """Each with its whole new value, or with None to unset it."""
    conda: bool = False
    """Whether `install` holds conda's specifications, for conda's solver."""
    channels: tuple[str, ...] = ()
    borrowed: tuple[str, ...] = ()
    """If given, conda's one build in `install` goes into a folder of its own, and these libraries are linked in."""

    @property
    def changes_packages(self) -> bool:
        return bool(self.install or self.uninstall)


def with_changes(variables: Mapping[str, str], changes: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    """The variables after some were set, and those with None unset."""
    return {name: value for name, value in {**variables, **dict(changes)}.items() if value is not None}
