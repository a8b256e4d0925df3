"""The Python stack that faulthandler prints as a process dies."""

import re

from willrun._model.crashes import Frame

_START = re.compile(rb"Fatal Python error: |Windows fatal exception: ")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*?)\r?$', re.MULTILINE)
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})|\\u([0-9a-f]{4})|\\U(000[0-9a-f]{5})")
MAX_STACK_OUTPUT = 1 << 18


class StackListener:
    """Keeps the output from the first fatal error on, up to a limit."""

    def __init__(self) -> None:
        self._kept = b""
        self._found = False

    def feed(self, data: bytes) -> None:
        if self._found:
            self._kept += data[: MAX_STACK_OUTPUT - len(self._kept)]
            return
        text = self._kept + data
        start = _START.search(text) if b"atal " in text else None
        self._found = start is not None
        self._kept = text[start.start() :] if start else text[-32:]

    def stack(self) -> tuple[Frame, ...]:
        """The stack of the thread that crashed, or of the main thread (listed last) if that was not Python's."""
        text = self._kept.decode("utf-8", "replace") if self._found else ""
        threads = re.findall(r"^(Current thread|Stack|Thread) .*\n((?:  .*\n)+)", text, re.MULTILINE)
        lines = next((lines for kind, lines in threads if kind != "Thread"), threads[-1][1] if threads else "")
        frames = (Frame(_unescaped(file), int(line), name) for file, line, name in _FRAME.findall(lines))
        return tuple(frame for frame in frames if not frame.file.startswith("<frozen importlib"))


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[found.lastindex or 1], 16)), text)
