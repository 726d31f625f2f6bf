"""Read another pooler's settings file as lines, however it was saved."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pgherd.base.text_files import BLANKS, MAX_FILE_BYTES, TOO_LARGE, decode, read_limited

MAX_INCLUDE_DEPTH = 10
MAX_FILES = 1000


class SourceError(Exception):
    """The file cannot be understood. The message says where, and never quotes a value that may be secret."""


@dataclass(frozen=True)
class Place:
    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True)
class Entry:
    key: str
    value: str = field(repr=False)
    place: Place


class Files:
    """The files that one import reads: the first, and those that it includes."""

    def __init__(self) -> None:
        self._open: list[Path] = []
        self._count = 0

    def lines(self, path: Path, included_at: Place | None = None) -> Iterator[tuple[Place, str]]:
        """Each line that is not blank, stripped."""
        origin = f"{included_at}: " if included_at else ""
        self._count += 1
        if path.resolve() in self._open:
            raise SourceError(f"{origin}{path} includes itself")
        if len(self._open) > MAX_INCLUDE_DEPTH or self._count > MAX_FILES:
            raise SourceError(f"{origin}more than {MAX_INCLUDE_DEPTH} levels or {MAX_FILES} included files")
        try:
            content = read_limited(path)
        except OSError as error:
            raise SourceError(f"{origin}cannot read {path}: {error.strerror}") from None

        lines = _decode(content, path).split("\n")
        self._open.append(path.resolve())
        for number, line in enumerate(lines, start=1):
            if stripped := line.strip(BLANKS):
                yield Place(path, number), stripped
        self._open.pop()


def _decode(content: bytes, path: Path) -> str:
    if len(content) > MAX_FILE_BYTES:
        raise SourceError(f"{path} {TOO_LARGE}")
    # Stray bytes are harmless in a comment; require_text() refuses them anywhere else.
    text = decode(content, "replace")
    if "\0" in text:
        raise SourceError(f"{path} is not a text file: save it as UTF-8")
    return text


def require_text(text: str, place: Place) -> None:
    if "\ufffd" in text:
        raise SourceError(f"{place}: this line is not UTF-8: save the file as UTF-8")
    if text.partition("=")[2].lstrip().startswith(("\u2018", "\u2019", "\u201c", "\u201d")):
        raise SourceError(f"{place}: the value is in typographic quotes: use plain ones")
