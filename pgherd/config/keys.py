"""Dotted keys, and the fields of the model that they lead to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin

from pydantic import SecretStr
from pydantic.fields import FieldInfo

from pgherd.config.backend_url import BackendUrl
from pgherd.config.base import NAMES_FILE, Section, alternatives, is_live, is_remote
from pgherd.config.base import format_key as format_key
from pgherd.config.settings import Settings

KeyPath = tuple[str, ...]

_PART = re.compile(r"""\s*(?:"([^"]+)"|'([^']+)'|([^."'\s]+))\s*(?:\.(?!$)|$)""")


def parse_key(key: str) -> KeyPath:
    """Raises ValueError unless `key` is a dotted key."""
    parts, position = [], 0
    while match := _PART.match(key, position):
        parts.append(match[1] or match[2] or match[3])
        position = match.end()
    if not parts or position < len(key):
        raise ValueError("is not a dotted key, such as pool.size")
    return tuple(parts)


def section_type(annotation: Any) -> type[Section] | None:
    for kind in alternatives(annotation):
        if isinstance(kind, type) and issubclass(kind, Section):
            return kind
    return None


def entry_type(annotation: Any) -> Any:
    """For a table whose keys the user chooses, the type of its values; otherwise None."""
    return next((get_args(kind)[1] for kind in alternatives(annotation) if get_origin(kind) is dict), None)


def follow(path: Sequence[str | int]) -> tuple[list[FieldInfo], Any]:
    """The fields along a path, and the type at its end, which is None if there is no such key."""
    fields = []
    annotation: Any = Settings
    for part in path:
        section = section_type(annotation)
        if section is None:
            annotation = entry_type(annotation)
        elif field := section.model_fields.get(str(part)):
            fields.append(field)
            annotation = field.rebuild_annotation()
        else:
            return fields, None
    return fields, annotation


def changes_live(path: KeyPath) -> bool:
    return all(map(is_live, follow(path)[0]))


def changes_over_rest(path: KeyPath) -> bool:
    return all(map(is_remote, follow(path)[0]))


def is_secret(path: Sequence[str | int]) -> bool:
    return SecretStr in alternatives(follow(path)[1])


def holds_urls(path: Sequence[str | int]) -> bool:
    return any(BackendUrl in get_args(kind) for kind in alternatives(follow(path)[1]))


def _has_file_mark(annotation: Any) -> bool:
    return annotation is NAMES_FILE or any(map(_has_file_mark, get_args(annotation)))


def names_file(path: Sequence[str | int]) -> bool:
    return _has_file_mark(follow(path)[1])


def known_keys(section: type[Section] = Settings, prefix: KeyPath = ()) -> Iterator[KeyPath]:
    """Every setting outside the tables whose keys the user chooses."""
    for name, field in section.model_fields.items():
        if inner := section_type(field.annotation):
            yield from known_keys(inner, (*prefix, name))
        else:
            yield (*prefix, name)


def leaves(data: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every value that is not a table, with its path."""
    for name, value in data.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def nest(path: KeyPath, value: Any) -> dict[str, Any]:
    """The patch that sets one key."""
    return {path[0]: nest(path[1:], value) if path[1:] else value}


def look_up(data: Any, path: KeyPath) -> Any:
    """The value at a path, or None."""
    for part in path:
        data = data.get(part) if isinstance(data, Mapping) else None
    return data
