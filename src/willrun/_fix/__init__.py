"""Finds a change that passes the checks, makes it, and undoes it."""
