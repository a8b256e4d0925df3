import time

__version__ = "0.1.0"
LOADED_AT = time.time_ns()
"""When this process began to load willrun. Files that have changed since may not be the code that is running."""
