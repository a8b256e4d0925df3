"""As much of a command's output as explaining its failure takes."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from willrun._logs.intake import LogCollector
    from willrun._logs.log import Log

_HELD = 1 << 20
_MAX_LINE = 1 << 14


class Transcript:
    """Holds a short output as it is, so that a command which succeeds never pays for reading it."""

    def __init__(self) -> None:
        self._unfinished: dict[int, bytes] = {}
        self._held = bytearray()
        self._collector: LogCollector | None = None

    def feed(self, descriptor: int, data: bytes) -> None:
        """The streams are merged line by line."""
        text = self._unfinished.get(descriptor, b"") + data
        end = text.rfind(b"\n") + 1 if len(text) - text.rfind(b"\n") < _MAX_LINE else len(text)
        self._unfinished[descriptor] = text[end:]
        self._held += text[:end]
        if len(self._held) > _HELD:
            self._hand_over()

    def _hand_over(self) -> "LogCollector":
        if self._collector is None:
            from willrun._logs.opening import new_collector

            self._collector = new_collector()
        self._collector.feed(bytes(self._held))
        self._held.clear()
        return self._collector

    def log(self) -> "Log":
        self._held += b"\n".join(self._unfinished.values())
        return self._hand_over().finish()
