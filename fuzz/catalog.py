"""Finds the targets: every public module of `fuzz.targets`."""

import importlib
import pkgutil
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol, cast

from fuzz import targets


class Target(Protocol):
    def seeds(self, scratch: Path) -> Iterable[bytes]:
        """Small valid inputs, made on the spot. `run` takes each without any error."""

    def run(self, data: bytes) -> None:
        """Drive the parser and what consumes its result. Only a WillrunError may come out."""


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(targets.__path__) if module.name[0] != "_")


def load(name: str) -> Target:
    return cast(Target, importlib.import_module(f"{targets.__name__}.{name}"))
