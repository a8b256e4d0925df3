"""One target on one machine: which files get loaded, and what stops the loader."""
