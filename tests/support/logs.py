"""Logs made from text."""

from willrun._logs.log import Log


def log_of(text):
    return Log(enumerate(text.removesuffix("\n").split("\n"), 1))
