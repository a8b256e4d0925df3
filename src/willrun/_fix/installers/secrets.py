"""Takes passwords and tokens out of what installers and packages print."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from willrun._model.credentials import hide_credentials

_SECRET_NAME = re.compile(r"(?:PASSWORD|TOKEN|SECRET)S?(?![A-Z])")
_MIN_SECRET_LENGTH = 4


def hide_secrets(text: str, variables: Mapping[str, str]) -> str:
    """The text without credentials. Known ones are also removed by value, as one may be quoted outside an address."""
    secrets = {value for name, value in variables.items() if _SECRET_NAME.search(name)}
    for login in re.findall(r"://([^\s/]+)@", " ".join(variables.values())):
        secrets |= {login.rpartition(":")[2], unquote(login.rpartition(":")[2])}
    text = hide_credentials(text)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, "***")
    return text
