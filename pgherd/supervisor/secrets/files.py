"""Reading the files that the settings name, and noticing when they change."""

from __future__ import annotations

import codecs
import logging
import os
import re
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from pgherd.errors import SettingsError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 16 * 2**20
# What editors and web pages leave around a line, and no one can see.
BLANKS = " \t\f\v\u00a0\u200b\ufeff\x1a"

Value = TypeVar("Value")


def read_text(path: str, key: str) -> str:
    """With plain line ends, however it was saved. Bytes that are not UTF-8 come as lone surrogates."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError.at(key, f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise SettingsError.at(key, f"{path} is larger than {MAX_FILE_BYTES // 2**20} MB")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        text = content.decode("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise SettingsError.at(key, f"{path} is not a text file: save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


def check_characters(text: str) -> None:
    if re.search("[\udc80-\udcff]", text):
        raise ValueError("is not UTF-8: save the file as UTF-8")


def _stamp(path: str) -> object:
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
        return [_stamp(path) for path in self.paths]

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
