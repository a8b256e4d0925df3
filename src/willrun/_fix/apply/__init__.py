"""Tries a change in a scratch copy, or makes it and can undo it."""
