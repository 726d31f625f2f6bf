"""Changing one key in the text of a settings file, and nothing else that it says."""

import contextlib
import tomllib
from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, Table

from pgherd.config.keys import KeyPath, leaves, look_up, nest
from pgherd.config.patch import merge

NAMED_TABLES = ("users", "databases", "applications")


class LayoutError(Exception):
    """The key cannot be written without changing others."""


def _meaning(data: Mapping[str, Any]) -> object:
    """An empty table says nothing, unless it lists a user or a database."""
    return dict(leaves(data)), [set(data.get(table, ())) for table in NAMED_TABLES]


def _has_dotted_keys(container: Any) -> bool:
    return any(
        key and (key.is_dotted() or (isinstance(item, Table) and _has_dotted_keys(item.value)))
        for key, item in container.body
    )


def _edit(text: str, path: KeyPath, value: Any) -> str:
    document = tomlkit.parse(text.removesuffix("\n") + "\n")
    # A header that tomlkit puts among dotted keys takes over those that follow it.
    avoids_headers = _has_dotted_keys(document)
    table: Any = document
    table_names = path if value == {} else path[:-1]
    for depth, name in enumerate(table_names, start=1):
        if name not in table:
            is_inline = isinstance(table, InlineTable) or (avoids_headers and depth > 1)
            table[name] = tomlkit.inline_table() if is_inline else tomlkit.table(depth < len(table_names))
        table = table[name]
    if value is None:
        del table[path[-1]]
    elif value != {}:
        table[path[-1]] = value
    return document.as_string()


def with_key(text: str, path: KeyPath, value: Any) -> str:
    """Set a key, making its tables; None removes it, and {} makes a table. Raises LayoutError."""
    before = tomllib.loads(text)
    if value is None and look_up(before, path) is None:
        return text
    with contextlib.suppress(TOMLKitError, tomllib.TOMLDecodeError):
        text = _edit(text, path, value)
        if value is None and path[0] in NAMED_TABLES and path[2:]:
            text = _edit(text, path[:2], {})  # a dotted name goes with its last key
        if _meaning(tomllib.loads(text)) == _meaning(merge(before, nest(path, value))):
            return text
    raise LayoutError
