"""Spares Python's garbage collector work that cannot pay."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 2_000_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """For work in which nearly all that is allocated stays alive."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _OBJECTS_PER_COLLECTION:
        yield
        return
    gc.set_threshold(_OBJECTS_PER_COLLECTION, *usual[1:])
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves what is new to the oldest generation, where two collections would first look through it.
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*usual)
