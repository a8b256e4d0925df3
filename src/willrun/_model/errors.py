"""The errors that willrun raises on purpose. Each message is one line that names the cause."""


class WillrunError(Exception):
    """Bad usage or unreadable input. The command prints the message and exits with status 2."""

    __module__ = "willrun"  # Tracebacks show its public name.


class UnreadableError(WillrunError):
    """One file could not be opened or read. Callers that judge many files skip it and go on."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class ForbiddenError(UnreadableError):
    """This user has no permission to read a file or to list a folder."""


class DamagedError(UnreadableError):
    """A file was read, but it is cut short or contradicts itself."""


class TruncatedError(DamagedError):
    """A file ends before something that it points to."""


class TruncatedSegmentError(TruncatedError):
    """A library's headers are whole, but its code or data is not. The loader maps such a file, and then crashes."""
