"""Which native files an `import` loads, found without running any of the code."""

from willrun._imports.walker import ImportWalker

__all__ = ["ImportWalker"]
