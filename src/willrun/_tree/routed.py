"""What trees that are made of other trees share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

from willrun._model.errors import UnreadableError
from willrun._tree.base import MAX_TEXT, Blob, Origin, Tree

_T = TypeVar("_T")


class RoutedTree(Tree):
    """Reads each file from the tree that holds it. Blobs and errors keep the path that was asked for."""

    @abstractmethod
    def _locate(self, path: str) -> tuple[Tree, str]:
        """The tree that has a file, and its path there."""

    def _read(self, path: str, action: Callable[[Tree, str], _T]) -> _T:
        try:
            return action(*self._locate(path))
        except UnreadableError as error:
            raise type(error)(path, error.reason) from error

    def open(self, path: str) -> Blob:
        blob = self._read(path, lambda tree, inside: tree.open(inside))
        blob.path = path
        return blob

    def origin(self, path: str) -> Origin | None:
        if not self.is_file(path):
            return None
        tree, inside = self._locate(path)
        return tree.origin(inside)

    def head(self, path: str, length: int) -> bytes:
        return self._read(path, lambda tree, inside: tree.head(inside, length))

    def read_bytes(self, path: str, limit: int = MAX_TEXT) -> bytes:
        return self._read(path, lambda tree, inside: tree.read_bytes(inside, limit))
