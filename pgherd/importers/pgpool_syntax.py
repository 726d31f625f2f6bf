"""Parse pgpool.conf, which is written like postgresql.conf."""

import re
from pathlib import Path

from pgherd.base.text_files import included_files
from pgherd.importers.source import Entry, Files, Place, SourceError, require_text
from pgherd.importers.translation import Translation

_ASSIGNMENT = re.compile(
    r"""(?P<key>[A-Za-z_][\w.]*) (?:\s*=\s*|\s+|(?='))
        (?: '(?P<quoted>(?:[^'\\]|\\.|'')*)' | (?P<bare>[^\s'"\#=]+(?:[ \t]+(?:ms|s|min|h|d))?) )
        (?P<comment>\s*(?:\#.*)?)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"''|\\(['\\])")


def parse_conf(path: Path, translation: Translation) -> list[Entry]:
    """Every setting in the order read, with keys in lower case."""
    entries: list[Entry] = []
    files = Files()

    def parse_file(path: Path, included_at: Place | None) -> None:
        for place, line in files.lines(path, included_at):
            if line.startswith("#"):
                continue
            with translation.going_on():
                entry = _parse_line(place, line)
                if entry.key in ("include", "include_if_exists", "include_dir"):
                    for included in _included_files(entry.key, path.parent / entry.value, place):
                        parse_file(included, place)
                else:
                    entries.append(entry)

    parse_file(path, None)
    return entries


def _parse_line(place: Place, line: str) -> Entry:
    assignment = _ASSIGNMENT.fullmatch(line)
    require_text(line[: assignment.start("comment")] if assignment else line, place)
    if assignment is None:
        raise SourceError(f"{place}: expected `name = value`, with any text in single quotes")
    value = assignment["bare"] or _ESCAPE.sub(lambda escape: escape[1] or "'", assignment["quoted"])
    return Entry(assignment["key"].lower(), value, place)


def _included_files(directive: str, path: Path, place: Place) -> list[Path]:
    try:
        return included_files(directive, path)
    except ValueError as error:
        raise SourceError(f"{place}: {error}") from None
