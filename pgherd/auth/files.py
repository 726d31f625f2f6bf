"""Reading the files that the settings name, and noticing when they change."""

from __future__ import annotations

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from pgherd.base.text_files import MAX_FILE_BYTES, TOO_LARGE, decode, read_limited
from pgherd.errors import SettingsError

log = logging.getLogger(__name__)

MAX_PROBLEMS = 100  # reported of one file

Value = TypeVar("Value")


def read_text(path: str, key: str) -> str:
    """With plain line ends, however it was saved. Bytes that are not UTF-8 come as lone surrogates."""
    try:
        content = read_limited(path)
    except OSError as error:
        raise SettingsError.at(key, f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise SettingsError.at(key, f"{path} {TOO_LARGE}")
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := decode(content, "surrogateescape")):
            return text
    raise SettingsError.at(key, f"{path} is not a text file: save it as UTF-8")


def check_characters(text: str) -> None:
    if re.search("[\udc80-\udcff]", text):
        raise ValueError("is not UTF-8: save the file as UTF-8")


def stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Watched(Generic[Value]):
    """What `load` makes of some files. Its methods block."""

    def __init__(self, load: Callable[[], Value], paths: Iterable[str | None]) -> None:
        self._load = load
        self.paths = [path for path in paths if path]
        self._loaded = self._seen = self._stamps()
        self.value = load()

    def _stamps(self) -> list[object]:
        return [stamp(path) for path in self.paths]

    def refresh(self) -> bool:
        """Load files that have changed and then stood still since the last call. True if `value` differs."""
        before, self._seen = self._seen, self._stamps()
        if self._seen == self._loaded or self._seen != before:
            return False
        self._loaded = self._seen
        try:
            value = self._load()
        except SettingsError as error:
            log.error("%s; what was read before stays in force", error)
            return False
        if value == self.value:
            return False
        self.value = value
        log.info("read %s again", ", ".join(self.paths))
        return True
