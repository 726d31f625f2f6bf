"""Turn plain data into settings, or into problems that name the key and what is allowed."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pgherd.config.keys import KeyPath, follow, format_key, known_keys, section_type
from pgherd.config.settings import Settings
from pgherd.errors import Problem, SettingsError

_MESSAGES = {
    "model_type": "must be a table",
    "dict_type": "must be a table",
    "tuple_type": "must be a list",
    "list_type": "must be a list",
    "string_type": "must be a string, in quotes",
    "string_too_short": "must not be empty",
    "int_type": "must be a whole number",
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
}
_SHOWS_VALUE = ("literal_error", "greater_than_equal", "less_than_equal", "int_parsing", "int_from_float")


def _unknown_key_message(path: KeyPath) -> str:
    *table, name = path
    name = name.strip().lower().replace("-", "_")
    section = section_type(follow(table)[1])
    siblings = list(section.model_fields) if section else []
    spelt_in_full = [key for key in known_keys() if name in ("_".join(key), ".".join(key))]
    misspelt = [(*table, close) for close in difflib.get_close_matches(name, siblings, n=1, cutoff=0.7)]
    misplaced = [key for key in known_keys() if name == key[-1]]
    guesses = spelt_in_full or misspelt or misplaced
    if guesses:
        return f"unknown setting; did you mean {' or '.join(map(format_key, guesses))}?"
    return f"unknown setting; {format_key(table) or 'the top level'} has {', '.join(siblings)}"


def _message(error: ErrorDetails, path: KeyPath) -> str:
    if error["type"] == "extra_forbidden":
        return _unknown_key_message(path)
    message = _MESSAGES.get(error["type"], error["msg"])
    message = message.removeprefix("Value error, ").replace("Input should", "must")
    message = message.replace("greater than or equal to", "at least").replace(
        "less than or equal to", "at most"
    )
    if error["type"] in _SHOWS_VALUE and isinstance(error["input"], str | int | float):
        message += f", not {error['input']!r:.60}"
    return message


def _problems(error: ErrorDetails, origin_of: Callable[[KeyPath], str]) -> Iterator[Problem]:
    location = [part for part in error["loc"] if part != "[key]"]
    path = tuple(part for part in location if isinstance(part, str))
    cause = error.get("ctx", {}).get("error")
    if not isinstance(cause, SettingsError):
        yield Problem(format_key(location), _message(error, path), origin_of(path))
        return
    # A model's own validator names keys from where that model stands.
    for problem in cause.problems:
        key = ".".join(filter(None, (format_key(location), problem.key)))
        yield Problem(key, problem.message, origin_of((*path, *problem.key.split("."))))


def validate(data: Mapping[str, Any], origin_of: Callable[[KeyPath], str] = lambda _: "") -> Settings:
    """Raises SettingsError. `origin_of` says which file, variable or flag gave a key."""
    try:
        return Settings.model_validate(data)
    except ValidationError as failure:
        problems = [problem for error in failure.errors() for problem in _problems(error, origin_of)]
    raise SettingsError(problems)
