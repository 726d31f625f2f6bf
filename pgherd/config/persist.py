"""Writing a patch into the settings file, so that it outlasts a reload or a restart."""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from pgherd.config.backend_url import BackendUrl
from pgherd.config.base import MASK
from pgherd.config.keys import KeyPath, format_key, is_secret, leaves, look_up
from pgherd.config.settings import Settings
from pgherd.config.sources import Sources, read_file, read_settings_text
from pgherd.errors import PgherdError, SettingsError

_NAMED_TABLES = ("users", "databases")


class PersistError(PgherdError):
    """The file cannot take the change. It is as it was."""


def _put(document: MutableMapping[str, Any], path: KeyPath, value: Any) -> None:
    """Set a key, making its tables; None removes it."""
    table = document
    for depth, name in enumerate(path[:-1], start=1):
        if name not in table:
            if value is None:
                return
            is_header_only = depth < len(path) - 1 or isinstance(value, Mapping)
            is_inline = isinstance(table, InlineTable)
            table[name] = tomlkit.inline_table() if is_inline else tomlkit.table(is_header_only)
        table = table[name]
    if value is None:
        table.pop(path[-1], None)
    else:
        table[path[-1]] = value


def _as_written(given: Any, value: Any) -> Any:
    """`"5min"` stays as it was typed, but `"10"` from a command line becomes a number."""
    has_unit = isinstance(given, str) and given.strip()[-1:].isalpha() and type(value) in (int, float)
    if has_unit:
        return given.strip()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_urls(path: KeyPath, urls: list[str], given: Any, in_file: dict[str, Any]) -> None:
    """A URL that came back masked may be written only if the file is where its password came from."""
    known = repr([given, [value for key, value in leaves(in_file) if key[-1] == "backends"]])
    for url in map(BackendUrl, urls):
        if url.has_password and url.reveal().removesuffix("stored_secrets=off")[:-1] not in known:
            raise PersistError(f"{format_key(path)} cannot be saved: the password of {url} is not the file's")


def _edits(
    patch: Mapping[str, Any], new: Settings, saved: Settings, in_file: dict[str, Any]
) -> Iterator[tuple[KeyPath, Any]]:
    """The keys of the patch that the file and what overrides it do not give already."""
    after, before = new.dump(reveal=True), saved.dump(reveal=True)
    for table in _NAMED_TABLES:
        for name in patch.get(table) or ():
            if name in after[table] and name not in before[table]:
                yield (table, name), {}
    for path, given in leaves(patch):
        value = look_up(after, path)
        if given is None:
            yield path, None
        elif value != look_up(before, path) and not (given == MASK and is_secret(path)):
            if path[-1] == "backends":
                _check_urls(path, value, given, in_file)
            yield path, _as_written(given, value)


def _encode_like(text: str, original: bytes) -> bytes:
    marks = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    mark = next((mark for mark in marks if original.startswith(mark)), b"")
    encoding = marks.get(mark, "utf-8")
    if "\r\n".encode(encoding) in original:
        text = text.replace("\n", "\r\n")
    return mark + text.encode(encoding)


class Draft:
    """The next version of the settings file, written beside it and checked. Install it or discard it."""

    def __init__(self, sources: Sources, patch: Mapping[str, Any], new: Settings) -> None:
        if sources.file is None:
            raise PersistError("there is no file to save to: pgherd was started without one")
        self._file = sources.file.resolve()
        self._draft: Path | None = None
        self.warnings: list[str] = []
        try:
            self._prepare(sources, patch, new)
        except (OSError, SettingsError, TOMLKitError) as error:
            self.discard()
            raise self._failure(error) from None

    def install(self) -> None:
        if self._draft is None:
            return
        try:
            os.replace(self._draft, self._file)
        except OSError as error:
            self.discard()
            raise self._failure(error) from None
        self._draft = None
        with contextlib.suppress(OSError):
            directory = os.open(self._file.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)

    def discard(self) -> None:
        if self._draft is not None:
            self._draft.unlink(missing_ok=True)
            self._draft = None

    def _failure(self, error: Exception) -> PersistError:
        if isinstance(error, SettingsError):
            faults = "; ".join(f"{each.key or 'it'} {each.message}" for each in error.problems)
            return PersistError(f"cannot save to {self._file}, because it would not load: {faults}")
        reason = error.strerror if isinstance(error, OSError) else "its layout cannot be edited safely"
        return PersistError(f"cannot save to {self._file}: {reason}")

    def _prepare(self, sources: Sources, patch: Mapping[str, Any], new: Settings) -> None:
        edits = list(_edits(patch, new, sources.load(), read_file(self._file)))
        text = read_settings_text(self._file)
        document = tomlkit.parse(text)
        for path, value in edits:
            _put(document, path, value)
        if document.as_string() == text:
            return

        status = self._file.stat()
        fd, name = tempfile.mkstemp(prefix=f".{self._file.name}.", dir=self._file.parent)
        self._draft = Path(name)
        with open(fd, "wb") as draft:
            draft.write(_encode_like(document.as_string(), self._file.read_bytes()))
            draft.flush()
            with contextlib.suppress(PermissionError):
                os.fchown(fd, status.st_uid, status.st_gid)
            os.fchmod(fd, stat.S_IMODE(status.st_mode))
            os.fsync(fd)
        dataclasses.replace(sources, file=self._draft).load()

        overridden = sources.overridden_keys()
        for path, value in edits:
            key = format_key(path)
            if key in overridden:
                origin = overridden[key] or "the program that runs pgherd"
                self.warnings.append(f"{key} is also given by {origin}, which wins at a reload or restart")
            if value is not None and is_secret(path) and status.st_mode & stat.S_IROTH:
                self.warnings.append(f"{key} is a secret, and every user may read {self._file}")
