"""Will this run on that machine? If not, why, and what will?

The names in `__all__` are the public API. Every module with a leading underscore is private.
"""

from willrun._model.errors import WillrunError
from willrun._version import __version__

# `typing` is slow to import, and the command can catch Ctrl-C only once this module has run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from willrun._api.functions import check, explain, fix, machine, needs
    from willrun._api.values import Finding, Fix, Group, Report, Skipped, to_json

__all__ = [
    "Finding",
    "Fix",
    "Group",
    "Report",
    "Skipped",
    "WillrunError",
    "__version__",
    "check",
    "explain",
    "fix",
    "machine",
    "needs",
    "to_json",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Load the API on first use, so that the command starts quickly."""
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'willrun' has no attribute {name!r}")
        values = import_module("willrun._api.values")
        return getattr(values if hasattr(values, name) else import_module("willrun._api.functions"), name)

    def __dir__() -> list[str]:
        return __all__
