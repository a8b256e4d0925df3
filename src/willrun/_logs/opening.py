"""Opens a log, and keeps the lines that a diagnosis can use."""

import os
from typing import BinaryIO

from willrun._logs import facts, symptoms
from willrun._logs.intake import LogCollector, read_log
from willrun._logs.log import Log
from willrun._model.errors import WillrunError
from willrun._tree.inputs import open_stream


def _keywords() -> frozenset[str]:
    return symptoms.keywords() | frozenset(facts.KEYWORDS)


def read_stream(stream: BinaryIO, name: str) -> Log:
    """The log in a stream. Errors call it `name`."""
    return read_log(stream, _keywords(), name)


def read_file(path: str) -> Log:
    """The log in a file."""
    try:
        with open_stream(os.path.expanduser(path)) as stream:
            return read_stream(stream, path)
    except OSError as error:
        raise WillrunError(f"{path}: {error.strerror or error}") from error


def new_collector() -> LogCollector:
    """A collector for output that arrives in pieces."""
    return LogCollector(_keywords())
