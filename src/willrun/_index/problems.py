"""What can go wrong with an index, in words that hold no credentials."""

import re

from willrun._model.errors import WillrunError

_USER = re.compile(r"(?<=://)(?:[^/\s:]*:\S*|[^/\s]*)@")
"""After a colon even a slash may be part of the password. Without one, `host/repository@tag` names no user."""
_QUERY = re.compile(r"(://[^\s?]*)\?\S*[^\s:,;)]")


def redact(text: str) -> str:
    """Take the user, password and query out of every address in a text."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


class IndexProblem(WillrunError):
    """An index, a download or a set of requirements did not give what was asked."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(" ".join(message.split())))


class IndexUnreachable(IndexProblem):
    """A server did not answer, or refused to. Nothing is known about what it offers."""


class NoSolution(IndexProblem):
    """The indexes answered, and no set of releases meets the requirements."""


class NoSuchPackage(NoSolution):
    """No index knows one of the names that were asked for."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name
