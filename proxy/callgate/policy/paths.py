"""Paths as text. The files are on the client's machine, so no symlink can be followed."""

import posixpath
import re

# "" is a folder that the policy doesn't name, so paths stay relative to it. None is one that can't be told.
Folders = tuple[str | None, ...]

HOME_FOLDER_REGEX = r"(?:~[^/]*|/root|/(?:home|[Uu]sers)/[^/]+)"
HOME_FOLDER = re.compile(HOME_FOLDER_REGEX + r"(?![^/])")

LONGEST_FOLDER = 512  # It is joined to every operand, so its length multiplies the cost of a line.
_TILDE = re.compile(r"~([A-Za-z_][\w.-]*)?")


def place(path: str, folder: str | None) -> str | None:
    """The path as seen from the folder, with `.` and `..` resolved. None when that can't be told."""
    if not path.startswith(("/", "~")):
        if folder is None or len(folder) > LONGEST_FOLDER:
            return None
        path = f"{folder}/{path}" if folder else path
    if path.startswith("~"):
        return _place_in_home(path)
    path = posixpath.normpath(path)
    return path[1:] if path.startswith("//") else path


def _place_in_home(path: str) -> str | None:
    home, _, rest = path.partition("/")
    rest = posixpath.normpath(rest.lstrip("/"))
    if not _TILDE.fullmatch(home) or climbs(rest):
        return None
    return home if rest == "." else f"{home}/{rest}"


def climbs(path: str) -> bool:
    return path == ".." or path.startswith("../")


def relative_to(path: str, folder: str) -> str | None:
    if not folder:
        return None
    if path == folder:
        return "."
    inside = folder.rstrip("/") + "/"
    return path[len(inside) :] if path.startswith(inside) else None
