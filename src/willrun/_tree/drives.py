r"""Windows paths as tree paths: `C:\a` is `/C:/a`, and `\\server\share\a` is `/UNC:/server/share/a`.

No Windows file has a colon in its name, so neither form can be mistaken for anything else.
"""

import re
import sys

WINDOWS = sys.platform == "win32"
_UNC = "/UNC:"
_IN_TEXT = re.compile(r"(?<![\w/:.])/(?:(?=[A-Z]:(?:/|$))|UNC:(?=/))")
_MAX_PLAIN = 240


def from_windows(path: str) -> str:
    """A Windows path as a tree path. A relative path stays relative."""
    path = re.sub(r"^//[?.]/(?:(UNC/)|(?=\w:))", lambda found: "//" if found[1] else "", path.replace("\\", "/"))
    if re.match(r"[A-Za-z]:(?:/|$)", path):
        return f"/{path[0].upper()}{path[1:]}"
    return _UNC + path[1:] if path.startswith("//") else path


def to_windows(path: str) -> str:
    """A tree path as a Windows path."""
    if path.startswith(_UNC + "/"):
        path = "/" + path[len(_UNC) :]
    elif re.match(r"/[A-Za-z]:(?:/|$)", path):
        path = f"{path[1:3]}/{path[4:]}"
    return path.replace("/", "\\")


def is_on_volume(path: str) -> bool:
    """Whether a tree path lies below a drive or a share."""
    return re.match(r"/[A-Za-z]:/.|/UNC:/[^/]+/[^/]+/.", path) is not None


def long_form(path: str) -> str:
    """A Windows path in the form that may be longer than 260 characters, if it needs that."""
    import ntpath

    if len(path) < _MAX_PLAIN or not is_on_volume(from_windows(path)) or path.startswith("\\\\?\\"):
        return path
    path = ntpath.normpath(path)
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def with_drives(text: str) -> str:
    """Text whose tree paths Windows understands. The slashes stay: prose does not show where a path ends."""
    return _IN_TEXT.sub(lambda found: "/" if found[0] == _UNC else "", text)


def tree_path(path: str) -> str:
    """A path of this host, as trees spell it."""
    return from_windows(path) if WINDOWS else path


def native_path(path: str) -> str:
    """A path of the host's tree, as this host's programs spell it."""
    return to_windows(path) if WINDOWS else path
