"""Writing a patch into the settings file, so that it outlasts a reload or a restart."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import webencodings

from pgherd.config.backend_url import BackendUrl
from pgherd.config.base import MASK
from pgherd.config.keys import (
    KeyPath,
    changes_over_rest,
    format_key,
    holds_urls,
    is_secret,
    leaves,
    look_up,
    nest,
)
from pgherd.config.patch import merge
from pgherd.config.settings import Settings
from pgherd.config.sources import Sources, holds_secret, read_file, read_settings_text
from pgherd.config.toml_edit import NAMED_TABLES, LayoutError, with_key
from pgherd.config.validation import validate
from pgherd.errors import PgherdError, SettingsError

Edit = tuple[KeyPath, Any]  # None removes the key


class PersistError(PgherdError):
    """The file cannot take the change. It is as it was."""


def _as_written(given: Any, value: Any) -> Any:
    """`"5min"` stays as it was typed, but `"10"` from a command line becomes a number."""
    has_unit = isinstance(given, str) and given.strip()[-1:].isalpha() and type(value) in (int, float)
    if has_unit:
        return given.strip()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_urls(path: KeyPath, urls: list[str], given: Any, in_file: dict[str, Any]) -> None:
    """A URL that came back masked may be written only if the file is where its password came from."""
    lists = [given, *(value for key, value in leaves(in_file) if holds_urls(key))]
    known = " ".join(each if isinstance(each, str) else " ".join(each) for each in lists)
    for url in map(BackendUrl, urls):
        as_sent = re.sub("[?&]stored_secrets=off$", "", url.reveal())
        if str(url) != url.reveal() and as_sent not in known:
            raise PersistError(f"{format_key(path)} cannot be saved: the password of {url} is not the file's")


def _check_removal(path: KeyPath, in_file: dict[str, Any]) -> None:
    for key, _ in leaves(in_file):
        if key[: len(path)] == path and not changes_over_rest(key):
            raise PersistError(
                f"{format_key(path)} cannot be removed from the file: it has {format_key(key)}, "
                "which cannot be changed over REST"
            )


def _edits(
    patch: Mapping[str, Any], new: Settings, saved: Settings, in_file: dict[str, Any]
) -> Iterator[Edit]:
    """The keys of the patch that the file and what overrides it do not give already."""
    after, before = new.dump(reveal=True), saved.dump(reveal=True)
    for table in NAMED_TABLES:
        for name in patch.get(table) or ():
            if name in after[table] and name not in before[table]:
                yield (table, name), {}
    for path, given in leaves(patch):
        value = look_up(after, path)
        if not changes_over_rest(path):
            continue  # it came back unchanged, but the file may have been edited since the last reload
        if given is None:
            _check_removal(path, in_file)
            yield path, None
        elif value != look_up(before, path) and not (given == MASK and is_secret(path)):
            if holds_urls(path):
                _check_urls(path, value, given, in_file)
            yield path, _as_written(given, value)


def _all_edits(
    patch: Mapping[str, Any], new: Settings, saved: Settings, in_file: dict[str, Any]
) -> list[Edit]:
    """A default may follow another key, as `max_pinned` does `size`, so one edit can call for another."""
    edits = list(_edits(patch, new, saved, in_file))
    data = saved.dump(reveal=True, only_given=True)
    for path, value in edits:
        data = merge(data, nest(path, value))
    return edits + [edit for edit in _edits(patch, new, validate(data), in_file) if edit not in edits]


def _encode_like(text: str, original: bytes) -> bytes:
    before, encoding = webencodings.decode(original, "utf-8")
    mark = "\ufeff" if original.startswith("\ufeff".encode(encoding.name)) else ""
    return (mark + text.replace("\n", "\r\n" if "\r\n" in before else "\n")).encode(encoding.name)


def _replace_if_it_loads(file: Path, content: bytes, sources: Sources) -> None:
    status = file.stat()
    fd, draft = tempfile.mkstemp(prefix=f".{file.name}.", dir=file.parent)
    try:
        with open(fd, "wb") as stream:
            stream.write(content)
            stream.flush()
            with contextlib.suppress(PermissionError):
                os.fchown(fd, -1, status.st_gid)
                os.fchown(fd, status.st_uid, -1)
            os.fchmod(fd, stat.S_IMODE(status.st_mode))
            os.fsync(fd)
        dataclasses.replace(sources, file=Path(draft)).load()
        os.replace(draft, file)
    except BaseException:
        os.unlink(draft)
        raise
    with contextlib.suppress(OSError):  # it is in place: a failure now must not undo the change
        directory = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def _warnings(edits: list[Edit], file: Path, sources: Sources) -> Iterator[str]:
    overridden = sources.overridden_keys()
    for path, value in edits:
        key = format_key(path)
        for other, origin in overridden.items():
            if other == key or (value is None and other.startswith(f"{key}.")):
                giver = origin or "the program that runs pgherd"
                yield f"{other} is also given by {giver}, which wins at a reload or restart"
        if value is not None and holds_secret(path, value) and file.stat().st_mode & stat.S_IROTH:
            yield f"{key} holds a secret, and every user may read {file}"


def save_patch(sources: Sources, patch: Mapping[str, Any], new: Settings) -> list[str]:
    """Write the keys of `patch`, which led to `new`, atomically. Returns warnings; raises PersistError."""
    if sources.file is None:
        raise PersistError("there is no file to save to: pgherd was started without one")
    file = sources.file.resolve()
    try:
        edits = _all_edits(patch, new, sources.load(), read_file(file))
        warnings = list(_warnings(edits, file, sources))
        text = edited = read_settings_text(file)
        for path, value in edits:
            edited = with_key(edited, path, value)
        if edited != text:
            _replace_if_it_loads(file, _encode_like(edited, file.read_bytes()), sources)
        return warnings
    except SettingsError as error:
        faults = (": ".join(filter(None, (each.key, each.message))) for each in error.problems)
        reason = f"it would not load: {'; '.join(faults)}"
    except OSError as error:
        reason = str(error.strerror)
    except LayoutError:
        reason = "its layout cannot be edited safely; write its tables with [headers]"
    raise PersistError(f"cannot save to {file}: {reason}")
