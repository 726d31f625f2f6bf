"""Changing one key in the text of a settings file, and nothing else that it says."""

from __future__ import annotations

import contextlib
import tomllib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from pgherd.config.keys import KeyPath, leaves, look_up, nest
from pgherd.config.patch import merge

NAMED_TABLES = ("users", "databases")


class LayoutError(Exception):
    """No way of writing the key leaves the others as they are."""


def _meaning(data: Mapping[str, Any]) -> object:
    """An empty table says nothing, unless it lists a user or a database."""
    return dict(leaves(data)), [set(data.get(table, ())) for table in NAMED_TABLES]


def _in_place(text: str, path: KeyPath, value: Any) -> str:
    document = tomlkit.parse(text)
    table: MutableMapping[str, Any] = document
    for depth, name in enumerate(path[:-1], start=1):
        if name not in table:
            is_header_only = depth < len(path) - 1 or isinstance(value, Mapping)
            is_inline = isinstance(table, InlineTable)
            table[name] = tomlkit.inline_table() if is_inline else tomlkit.table(is_header_only)
        table = table[name]
    if value is None:
        del table[path[-1]]
    else:
        table[path[-1]] = value
    return document.as_string()


def _with_table_at_the_end(text: str, path: KeyPath, keys: Mapping[str, Any]) -> str:
    return f"{text.rstrip()}\n\n[{tomlkit.key(path).as_string()}]\n{tomlkit.dumps(keys)}".lstrip()


def _drafts(text: str, path: KeyPath, value: Any) -> Iterator[str]:
    """Among dotted keys, tomlkit may put a header above others' keys, or drop a name with its last key."""
    with contextlib.suppress(TOMLKitError):
        yield (in_place := _in_place(text, path, value))
        if value is None and path[1:]:
            yield _with_table_at_the_end(in_place, path[:2], {})
    if isinstance(value, Mapping):
        yield _with_table_at_the_end(text, path, value)
    elif value is not None and path[1:]:
        yield _with_table_at_the_end(text, path[:-1], {path[-1]: value})


def with_key(text: str, path: KeyPath, value: Any) -> str:
    """Set a key, making its tables; None removes it. Raises LayoutError."""
    before = tomllib.loads(text)
    if value is None and look_up(before, path) is None:
        return text
    wanted = _meaning(merge(before, nest(path, value)))
    for draft in _drafts(text, path, value):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            if _meaning(tomllib.loads(draft)) == wanted:
                return draft
    raise LayoutError
