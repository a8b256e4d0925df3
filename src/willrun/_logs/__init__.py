"""Reads logs and posts for what went wrong, and on what machine."""
