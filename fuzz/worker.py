"""Fuzzes one target in this process: `python -m fuzz.worker NAME FINDINGS [LIBFUZZER ARGUMENTS]`."""

import hashlib
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from fuzz import catalog
from fuzz.mutations import change_bytes, change_integer

CPU_SECONDS = 5
"""For one input, with the instrumentation. Processor time does not depend on what else the machine is doing."""
MEMORY_BASE = 128 << 20
MEMORY_PER_BYTE = 256


class TooSlow(BaseException):
    """Not an Exception, so that the code under test cannot swallow it."""


def _too_slow(*_: object) -> None:
    raise TooSlow(f"more than {CPU_SECONDS} CPU seconds")


@contextmanager
def budget(size: int) -> Iterator[None]:
    """Raise MemoryError or TooSlow where work is out of proportion to an input of this size."""
    allowed = MEMORY_BASE + MEMORY_PER_BYTE * size
    with open("/proc/self/statm", "rb") as statm:
        held = int(statm.read().split()[5]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # The limit also stops memory that is reserved and never touched. The peak is for kernels that ignore the limit.
    resource.setrlimit(resource.RLIMIT_DATA, (held + allowed, limits[1]))
    signal.signal(signal.SIGPROF, _too_slow)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, limits)
    if (grown := resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak << 10) > allowed:
        raise MemoryError(f"{grown >> 20} MB for an input of {size} bytes")


def recording(run: Callable[[bytes], None], findings: Path) -> Callable[[bytes], None]:
    """Keep the first input that fails in each place, with its traceback, and go on."""
    from willrun._model.errors import WillrunError

    def attempt(data: bytes) -> None:
        try:
            with budget(len(data)):
                run(data)
        except WillrunError:
            pass
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "willrun" in Path(frame.filename).parts] or frames
            place = hashlib.sha256(f"{ours[-1].filename}:{ours[-1].lineno}".encode()).hexdigest()[:8]
            kept = findings / f"{type(error).__name__}-{place}"
            if not kept.exists():
                kept.write_bytes(data)
                kept.with_suffix(".txt").write_text(traceback.format_exc(), errors="backslashreplace")

    return attempt


def main(name: str, findings: str, *arguments: str) -> None:
    import atheris

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        random = Random(seed)
        if data and random.random() < 0.5:
            return random.choice((change_bytes, change_integer))(data, random)[:longest]
        return bytes(atheris.Mutate(data, longest))

    # willrun imports most of itself lazily, so the hook stays in place while the fuzzer runs.
    with atheris.instrument_imports(include=["willrun"]):
        run = catalog.load(name).run
        attempt = recording(run, Path(findings))
        for seed in sorted(Path(arguments[-1]).iterdir()):
            run(seed.read_bytes())  # Instrumenting those imports is slow, and no input's fault.
        atheris.Setup([name, *arguments], attempt, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
