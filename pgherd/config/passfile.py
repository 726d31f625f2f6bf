"""Look a password up in a libpq password file (`~/.pgpass`)."""

import logging
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from pgherd.base.text_files import decode, read_limited

log = logging.getLogger(__name__)

_FIELD = r"((?:\\.|[^:\\])*)"
_LINE = re.compile(":".join([_FIELD] * 4) + r":((?:\\.|[^:])*)")


def _unescape(field: str) -> str:
    return re.sub(r"\\(.)", r"\1", field)


def find_in_passfile(
    path: Path, places: Iterable[tuple[set[str], str]], *, port: int, user: str
) -> str | None:
    """The password of the first line that matches. Like libpq, ignore a file that others can read.

    Each of `places`, a host's names and a database, is tried in turn."""
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode) or mode & (stat.S_IRWXG | stat.S_IRWXO):
            log.warning("the password file %s is ignored: it must be a plain file with mode 0600", path)
            return None
        text = decode(read_limited(path), "surrogateescape")
    except (OSError, UnicodeDecodeError):
        return None

    lines = [match for line in text.split("\n") if not line.startswith("#") and (match := _LINE.match(line))]
    for hosts, dbname in places:
        wanted = (hosts, {str(port)}, {dbname}, {user})
        for match in lines:
            fields = zip(match.groups(), wanted, strict=False)
            if all(field == "*" or _unescape(field) in values for field, values in fields):
                return _unescape(match[5]) or None
    return None
