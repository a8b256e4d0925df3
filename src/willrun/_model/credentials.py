"""Takes passwords and tokens out of text that others may see."""

import re

_HIDDEN = "***"
_USER = r"(?<=://)(?:[^/\s:]*:\S*|[^/\s]*)@"
"""After a colon even a slash may be part of the password. Without one, `host/repository@tag` names no user."""
_QUERY = r"(://[^\s?]*)\?\S*[^\s:,;)]"
_SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|_pass|(?<=;)pwd|sessionid|token|secret|credentials?"
    r"|(?:api|access|private|secret)[-_]?key)"
)
_SETTING = (
    rf"(?i)((?:{_SECRET_NAME}[\"']?(?:=|\ =\ |(?<=[\"']):\ ?)|(?<!\S)--[\w-]{{0,40}}{_SECRET_NAME}\ |password:\ "
    r"|\bbearer\ |\bauthorization[\"']?:\ [\"']?(?:basic|token)\ |\bx-[\w-]{0,20}(?:key|token):\ "
    r"|\bcookie:\ |(?<!\S)(?:-u|--user)\ [\w.@-]{1,80}:))"
    r"(?:\"[^\"]*\"|'[^']*'|[^\s\"']+)"
)
_TOKEN = (
    r"(?<=/t/)[\w-]+(?=/)"  # in a conda channel's address
    r"|\b(?:gh[pousr]_|github_pat_|glpat-|pypi-Ag|sk-|xox[abprs]-)[\w-]{16,}|\b(?:hf|npm)_[A-Za-z0-9]{30,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
)
"""Tokens that show what they are by their form, such as those of GitHub, GitLab, Hugging Face and AWS."""


def redact(text: str) -> str:
    """Take the user, password and query out of every address in a text."""
    return re.sub(_QUERY, r"\1", re.sub(_USER, "", text))


def hide_credentials(text: str) -> str:
    """`redact`, and also hide tokens, and the values of settings and headers that are named like a secret."""
    return re.sub(_SETTING, rf"\1{_HIDDEN}", re.sub(_TOKEN, _HIDDEN, redact(text)))
