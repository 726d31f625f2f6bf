"""Parse pgbouncer.ini and the connection strings in it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pgherd.importers.source import Entry, Files, Place, SourceError, require_text

SECTIONS = ("pgbouncer", "databases", "users", "peers")

_INCLUDE = re.compile(r"%include\s+(.+)", re.IGNORECASE)
_SECTION = re.compile(r"\[\s*([^\]]*?)\s*\]\s*(?:[;#].*)?")
_ASSIGNMENT = re.compile(r"""(?:'([^']+)'|"((?:[^"]|"")+)"|([\w.*-]+))\s*=\s*(.*)""")
_PAIR = re.compile(r"(\w+)\s*=\s*(?:'((?:[^']|'')*)'|([^\s']\S*))(?:\s+|$)")


@dataclass
class Ini:
    """Entries by section, in the order read. Keys are in lower case, unless they name a database or user."""

    sections: dict[str, list[Entry]] = field(default_factory=lambda: {name: [] for name in SECTIONS})
    current: str | None = None  # an included file carries on in the section of the file that names it


def parse_ini(path: Path) -> Ini:
    ini = Ini()
    _parse_file(ini, Files(), path, None)
    return ini


def _parse_file(ini: Ini, files: Files, path: Path, included_at: Place | None) -> None:
    for place, line in files.lines(path, included_at):
        if line.startswith((";", "#")):
            continue
        require_text(line, place)
        if include := _INCLUDE.fullmatch(line):
            _parse_file(ini, files, locate(include[1], place), place)
        elif section := _SECTION.fullmatch(line):
            ini.current = section[1].lower()
            if ini.current not in SECTIONS:
                raise SourceError(f"{place}: unknown section [{section[1]}]; expected {', '.join(SECTIONS)}")
        elif not (assignment := _ASSIGNMENT.fullmatch(line)):
            raise SourceError(f"{place}: expected `name = value`, a [section] or %include")
        elif ini.current is None:
            raise SourceError(f"{place}: this setting comes before any [section]")
        else:
            single_quoted, double_quoted, bare, value = assignment.groups()
            key = single_quoted or bare or double_quoted.replace('""', '"')
            if ini.current == "pgbouncer":
                key = key.lower()
            ini.sections[ini.current].append(Entry(key, value, place))


def locate(name: str, place: Place) -> Path:
    """PgBouncer takes a relative path from its working directory, which is usually that of its settings."""
    beside = place.path.parent / name
    return (Path(name) if Path(name).exists() and not beside.exists() else beside).absolute()


def parse_pairs(entry: Entry) -> list[Entry]:
    """Split `host=db password='it''s'`."""
    pairs: list[Entry] = []
    position = 0
    while position < len(entry.value):
        pair = _PAIR.match(entry.value, position)
        if pair is None:
            after = f" after {pairs[-1].key}" if pairs else ""
            remedy = "; a comment needs a line of its own" if entry.value[position] in ";#" else ""
            raise SourceError(f"{entry.place}: {entry.key}: expected name=value{after}{remedy}")
        key, quoted, bare = pair.groups()
        pairs.append(Entry(key.lower(), bare or quoted.replace("''", "'"), entry.place))
        position = pair.end()
    return pairs
