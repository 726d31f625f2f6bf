"""Parse pgpool.conf, which is written like postgresql.conf."""

import re
from collections.abc import Iterator
from pathlib import Path

from pgherd.base.text_files import included_files
from pgherd.importers.source import Entry, Files, Place, SourceError, require_text

_ASSIGNMENT = re.compile(
    r"""(?P<key>[A-Za-z_][\w.]*) (?:\s*=\s*|\s+|(?='))
        (?: '(?P<quoted>(?:[^'\\]|\\.|'')*)' | (?P<bare>[^\s'"\#=]+(?:[ \t]+(?:ms|s|min|h|d))?) )
        (?P<comment>\s*(?:\#.*)?)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"''|\\(['\\])")


def parse_conf(path: Path) -> list[Entry]:
    """Every setting in the order read, with keys in lower case."""
    return list(_parse_file(Files(), path, None))


def _parse_file(files: Files, path: Path, included_at: Place | None) -> Iterator[Entry]:
    for place, line in files.lines(path, included_at):
        if line.startswith("#"):
            continue
        assignment = _ASSIGNMENT.fullmatch(line)
        require_text(line[: assignment.start("comment")] if assignment else line, place)
        if assignment is None:
            raise SourceError(f"{place}: expected `name = value`, with any text in single quotes")
        key = assignment["key"].lower()
        value = assignment["bare"] or _ESCAPE.sub(lambda escape: escape[1] or "'", assignment["quoted"])
        if key in ("include", "include_if_exists", "include_dir"):
            for included in _included_files(key, path.parent / value, place):
                yield from _parse_file(files, included, place)
        else:
            yield Entry(key, value, place)


def _included_files(directive: str, path: Path, place: Place) -> list[Path]:
    try:
        return included_files(directive, path)
    except ValueError as error:
        raise SourceError(f"{place}: {error}") from None
