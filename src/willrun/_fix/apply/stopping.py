"""Lets a change clean up after a request to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPS = ("SIGINT", "SIGTERM", "SIGHUP")


@contextmanager
def stopping_once() -> Iterator[Callable[[], None]]:
    """The first request to stop raises KeyboardInterrupt. Later ones are ignored, so that cleaning up can finish.

    It gives a function after which the first is ignored too.
    """
    armed = True

    def disarm() -> None:
        nonlocal armed
        armed = False

    def stop(*_: object) -> None:
        if armed:
            disarm()
            raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in _STOPS if threading.current_thread() is threading.main_thread()]
    former = {n: signal.signal(n, stop) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        yield disarm
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
