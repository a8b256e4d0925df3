"""Which native files an `import` loads, found without running any of the code."""

from willrun._imports.dependencies import Dependencies, Question, Unit, without_bytecode
from willrun._imports.finder import Finder
from willrun._imports.walker import ImportWalker

__all__ = ["Dependencies", "Finder", "ImportWalker", "Question", "Unit", "without_bytecode"]
