"""The lines, fields and includes that `pg_hba.conf` and `pg_ident.conf` have in common."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from pgherd.auth.files import MAX_PROBLEMS, check_characters, read_text
from pgherd.base.text_files import BLANKS, included_files
from pgherd.errors import Problem, SettingsError

MAX_INCLUDE_DEPTH = 10

_TOKEN = re.compile(rf'[{BLANKS},]*+((?:"[^"]*"|[^{BLANKS},"#])+)(,?)')

Entry = TypeVar("Entry")


class Token(NamedTuple):
    text: str
    is_quoted: bool


class Line:
    """Its fields are taken from the left. The methods raise ValueError."""

    def __init__(self, fields: list[list[Token]], path: Path, key: str) -> None:
        self.fields = fields
        self._path = path
        self._key = key

    def take(self, what: str) -> list[Token]:
        """With each `@file` replaced by what is in it."""
        if not self.fields:
            raise ValueError(f"ends before the {what}")
        return list(self._expand(self.fields.pop(0), self._path, 1))

    def take_one(self, what: str) -> Token:
        field = self.take(what)
        if len(field) != 1:
            raise ValueError(f"has more than one {what}" if field else f"has no {what}")
        return field[0]

    def take_word(self, what: str) -> str:
        """Errors may quote it, so it is never an option, whose value may be a secret."""
        word, equals, _ = self.take_one(what).text.lower().partition("=")
        if equals:
            raise ValueError(f"has the option {word} in place of the {what}")
        return word

    def _expand(self, field: list[Token], path: Path, depth: int) -> Iterator[Token]:
        for token in field:
            if token.is_quoted or not token.text.startswith("@"):
                yield token
                continue
            other = path.parent / token.text[1:]
            for _, line in _lines(other, self._key, depth):
                for inner in _split(line):
                    yield from self._expand(inner, other, depth + 1)


def line_of(text: str, key: str) -> Line:
    """For fields that stand in a setting. Raises ValueError."""
    return Line([field for line in text.splitlines() for field in _split(line)], Path(), key)


def read_entries(path: Path, key: str, parse: Callable[[Line], Entry], depth: int = 0) -> Iterator[Entry]:
    """A ValueError from `parse` becomes a SettingsError for the setting `key`, with the file and the line."""
    problems: list[Problem] = []
    for number, line in _lines(path, key, depth):
        try:
            fields = _split(line)
            first = fields[0][0].text.lower() if fields else ""
            if first in ("include", "include_if_exists", "include_dir") and len(fields) == 2:
                for other in included_files(first, path.parent / fields[1][0].text):
                    yield from read_entries(other, key, parse, depth + 1)
            elif fields:
                yield parse(Line(fields, path, key))
        except SettingsError as error:
            problems += error.problems
        except ValueError as error:
            problems.append(Problem(key, f"{path}, line {number}: {error}"))
        if len(problems) >= MAX_PROBLEMS:
            break
    if problems:
        raise SettingsError(dict.fromkeys(problems))


def _lines(path: Path, key: str, depth: int) -> Iterator[tuple[int, str]]:
    """Each with its number, and joined to the next if it ends in a backslash."""
    if depth > MAX_INCLUDE_DEPTH:
        raise ValueError(f"includes itself, or more than {MAX_INCLUDE_DEPTH} levels of files")
    begun = ""
    for number, line in enumerate([*read_text(str(path), key).split("\n"), ""], start=1):
        # PostgreSQL forgives no blank after it. Forgiving one in a comment would hide the next rule.
        trimmed = line if "#" in line else line.rstrip(BLANKS)
        if trimmed.endswith("\\"):
            begun += trimmed[:-1]
        else:
            yield number, begun + line
            begun = ""


def _split(line: str) -> list[list[Token]]:
    fields: list[list[Token]] = []
    position, continues = 0, False
    while match := _TOKEN.match(line, position):
        check_characters(match[1])
        if re.search("[\u2018\u2019\u201c\u201d]", re.sub('"[^"]*"', "", match[1])):
            raise ValueError("has typographic quotes: use plain double ones")
        text = re.sub(r'"((?:[^"]|"")*)"', lambda quoted: quoted[1].replace('""', '"'), match[1])
        if not continues:
            fields.append([])
        fields[-1].append(Token(text, match[1].startswith('"')))
        position, continues = match.end(), bool(match[2])
    if line[position:].lstrip(BLANKS + ",").startswith('"'):
        raise ValueError("has a quote that is not closed")
    return fields
