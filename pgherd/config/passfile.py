"""Look a password up in a libpq password file (`~/.pgpass`)."""

import logging
import re
import stat
from pathlib import Path

log = logging.getLogger(__name__)

_FIELD = r"((?:\\.|[^:\\])*)"
_LINE = re.compile(":".join([_FIELD] * 4) + r":((?:\\.|[^:])*)")


def _unescape(field: str) -> str:
    return re.sub(r"\\(.)", r"\1", field)


def find_in_passfile(path: Path, *, hosts: set[str], port: int, dbname: str, user: str) -> str | None:
    """The password of the first line that matches. Like libpq, ignore a file that others can read."""
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode) or mode & (stat.S_IRWXG | stat.S_IRWXO):
            log.warning("the password file %s is ignored: it must be a plain file with mode 0600", path)
            return None
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError:
        return None

    wanted = (hosts, {str(port)}, {dbname}, {user})
    for line in text.split("\n"):
        match = None if line.startswith("#") else _LINE.match(line)
        if match and all(
            field == "*" or _unescape(field) in values
            for field, values in zip(match.groups(), wanted, strict=False)
        ):
            return _unescape(match[5]) or None
    return None
