"""Parse pgbouncer.ini and the connection strings in it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pgherd.importers.source import Entry, Files, Place, SourceError, require_text
from pgherd.importers.translation import Translation, Unread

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


def parse_ini(path: Path, translation: Translation) -> Ini:
    ini, files = Ini(), Files()

    def parse_file(path: Path, included_at: Place | None) -> None:
        for place, line in files.lines(path, included_at):
            if line.startswith((";", "#")):
                continue
            with translation.going_on():
                require_text(line, place)
                if include := _INCLUDE.fullmatch(line):
                    parse_file(locate(include[1], place), place)
                else:
                    _parse_line(ini, place, line)

    parse_file(path, None)
    return ini


def _parse_line(ini: Ini, place: Place, line: str) -> None:
    if section := _SECTION.fullmatch(line):
        ini.current = section[1].lower()
        if ini.current not in SECTIONS:
            raise SourceError(f"{place}: unknown section [{section[1]}]; expected {', '.join(SECTIONS)}")
    elif not (assignment := _ASSIGNMENT.fullmatch(line)):
        raise SourceError(f"{place}: expected `name = value`, a [section] or %include")
    elif ini.current is None:
        raise SourceError(f"{place}: this setting comes before any [section]")
    elif ini.current in SECTIONS:
        single_quoted, double_quoted, bare, value = assignment.groups()
        entry = Entry(single_quoted or bare or double_quoted.replace('""', '"'), value, place)
        if ini.current == "pgbouncer":
            entry = Entry(entry.key.lower(), value, place)
            _refuse_comment_or_quotes(entry)
        ini.sections[ini.current].append(entry)


def _refuse_comment_or_quotes(entry: Entry) -> None:
    """PgBouncer takes both for part of the value, which is never what was meant."""
    if entry.key.endswith(("_query", "_options", "_message")):
        return
    if re.search(r"(^|\s)[;#]", entry.value):
        raise SourceError(f"{entry.place}: {entry.key}: a comment needs a line of its own")
    if re.fullmatch(r"""(["']).*\1""", entry.value):
        raise SourceError(f"{entry.place}: {entry.key}: PgBouncer takes no quotes around a value here")


def locate(name: str, place: Place) -> Path:
    """PgBouncer takes a relative path from its working directory, which is usually that of its settings."""
    beside = place.path.parent / name
    return (Path(name) if Path(name).exists() and not beside.exists() else beside).absolute()


def file_of(section: Unread, key: str) -> Callable[[str], str]:
    return lambda name: name and str(locate(name, section.taken[key].place))


def parse_pairs(entry: Entry, translation: Translation) -> Unread:
    """Split `host=db password='it''s'`."""
    pairs: list[Entry] = []
    with translation.going_on():
        _split_into(pairs, entry)
    return Unread(pairs, translation)


def _split_into(pairs: list[Entry], entry: Entry) -> None:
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
