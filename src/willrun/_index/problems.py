"""What can go wrong with an index, in words that hold no credentials."""

from willrun._model.credentials import redact
from willrun._model.errors import WillrunError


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
