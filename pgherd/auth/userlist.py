"""PgBouncer's `userlist.txt`: a quoted name and a quoted secret on each line."""

import re

from pgherd.auth.files import MAX_PROBLEMS, check_characters, read_text
from pgherd.auth.secrets import SecretReader, StoredSecret
from pgherd.base.text_files import BLANKS
from pgherd.config.base import NAME_BYTES
from pgherd.errors import Problem, SettingsError

KEY = "auth.users_file"

_QUOTED = r'"((?:[^"]|"")*+)"'
# PgBouncer ignores whatever follows the second field.
_ENTRY = re.compile(rf"{_QUOTED}[{BLANKS}]+{_QUOTED}(?:[{BLANKS};#].*)?")


def _parse_line(line: str) -> tuple[str, str]:
    match = _ENTRY.fullmatch(line)
    if match is None:
        raise ValueError('must be "name" "secret", in plain double quotes')
    name, secret = (field.replace('""', '"') for field in match.groups())
    check_characters(name + secret)
    if not 0 < len(name.encode()) <= NAME_BYTES:
        raise ValueError(f"must have a name of 1 to {NAME_BYTES} bytes")
    return name, secret


def read_userlist(path: str, reader: SecretReader) -> dict[str, StoredSecret]:
    """Of two lines for one user, the later counts."""
    secrets = {}
    problems = []
    for number, padded in enumerate(read_text(path, KEY).split("\n"), start=1):
        line = padded.strip(BLANKS)
        if not line or line.startswith((";", "#")):
            continue
        try:
            name, secret = _parse_line(line)
            secrets[name] = reader.read(name, secret)
        except ValueError as error:
            problems.append(Problem(KEY, f"{path}, line {number}: {error}"))
        if len(problems) == MAX_PROBLEMS:
            break
    if problems:
        raise SettingsError(problems)
    return secrets
