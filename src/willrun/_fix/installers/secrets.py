"""Takes passwords and tokens out of what installers and packages print."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from willrun._index.problems import redact

_SECRET_NAME = re.compile(r"(?:PASSWORD|TOKEN|SECRET)S?(?![A-Z])")
_SHORTEST_SECRET = 4


def hide_secrets(text: str, variables: Mapping[str, str]) -> str:
    """A server or a build may quote a password outside an address, so the known ones are also taken out by value."""
    secrets = {value for name, value in variables.items() if _SECRET_NAME.search(name)}
    for login in re.findall(r"://([^\s/]+)@", " ".join(variables.values())):
        secrets |= {login.rpartition(":")[2], unquote(login.rpartition(":")[2])}
    text = re.sub(r"(?<=/t/)[\w-]+(?=/)", "***", redact(text))  # conda's form of a token
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text
