"""Where settings come from: a file, then the environment, then flags. Later ones win."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pgherd.base.text_files import MAX_FILE_BYTES, TOO_LARGE, decode, read_limited
from pgherd.config.base import MASK
from pgherd.config.keys import (
    KeyPath,
    format_key,
    holds_urls,
    is_secret,
    leaves,
    look_up,
    names_file,
    nest,
    parse_key,
)
from pgherd.config.patch import merge
from pgherd.config.settings import Settings
from pgherd.config.validation import validate
from pgherd.errors import SettingsError

ENVIRONMENT_PREFIX = "PGHERD_"
_URL_PASSWORD = re.compile(r"://[^:/@]*:[^/]+@|[?&](ssl)?password=[^&]")

Layer = tuple[str, Mapping[str, Any]]  # an origin, and the patch that it gives


def read_settings_text(path: Path) -> str:
    try:
        content = read_limited(path)
    except OSError as error:
        raise SettingsError.at("", f"cannot be read: {error.strerror}", str(path)) from None
    if len(content) > MAX_FILE_BYTES:
        raise SettingsError.at("", TOO_LARGE, str(path))
    try:
        return decode(content, "strict")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SettingsError.at("", f"line {line} is not UTF-8: save the file as UTF-8", str(path)) from None


def _syntax_hint(text: str, complaint: str) -> str:
    """Name the characters that look right but are not. The line itself may hold a password."""
    place = re.search(r"line (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1] if place else text
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "; it has curly quotes, where straight ones are needed"
    if re.search("[\u00a0\u200b\ufeff]", line):
        return "; it has a no-break space or another invisible character"
    if line.startswith("```"):
        return "; remove the Markdown fence around it"
    if "\0" in line:
        return "; it has NUL bytes: save the file as UTF-8"
    return "; a text needs quotes around it" if complaint.startswith("Invalid value") else ""


def _anchor(value: Any, path: KeyPath, directory: Path) -> Any:
    """Make the relative paths in a file start from its directory."""
    if isinstance(value, dict):
        return {name: _anchor(item, (*path, name), directory) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor(item, path, directory) for item in value]
    if isinstance(value, str) and value and names_file(path):
        return str(directory / os.path.expanduser(value))
    return value


def read_file(path: Path) -> dict[str, Any]:
    text = read_settings_text(path)
    try:
        data = tomllib.loads(text)
        return {name: _anchor(value, (name,), path.absolute().parent) for name, value in data.items()}
    except tomllib.TOMLDecodeError as error:
        message = f"is not valid TOML: {error}{_syntax_hint(text, str(error))}"
        raise SettingsError.at("", message, str(path)) from None
    except RecursionError:
        raise SettingsError.at("", "is nested too deeply", str(path)) from None
    except ValueError:
        raise SettingsError.at("", "has a number that is too long, or a path with a NUL", str(path)) from None


def parse_value(path: KeyPath, text: str) -> Any:
    """A list, table or quoted string is read as TOML. All else stays text, for its setting to interpret."""
    if text.lstrip().startswith(("[", "{", '"', "'")) and not is_secret(path):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            pass
    return text if is_secret(path) else text.strip()


def holds_secret(path: KeyPath, value: Any) -> bool:
    """Whether a key's value is a secret, or has one in a URL or a table."""
    return any(
        is_secret(key) or (holds_urls(key) and _URL_PASSWORD.search(str(item).replace(MASK, "")))
        for key, item in leaves(nest(path, value))
    )


def parse_assignment(assignment: str) -> dict[str, Any]:
    """The patch for `KEY=VALUE`."""
    key, equals, text = assignment.partition("=")
    try:
        path = parse_key(key)
    except ValueError:
        path = ()
    if not equals or not path:
        raise SettingsError.at("", "expects KEY=VALUE, such as pool.size=10", "--set")
    return nest(path, parse_value(path, text))


def _environment_layers(environment: Mapping[str, str]) -> Iterator[Layer]:
    # Kubernetes makes up PGHERD_PORT and the like for a service of that name: they are not settings.
    for name, text in sorted(environment.items()):
        key = name.removeprefix(ENVIRONMENT_PREFIX)
        if key != name and (key == "BACKENDS" or "__" in key):
            path = tuple(key.lower().split("__"))
            yield name, nest(path, parse_value(path, text))


@dataclass(frozen=True)
class Sources:
    """All that is needed to read the settings, now and at each reload."""

    file: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    backends: Sequence[str] = field(default=(), repr=False)  # of --backend
    assignments: Sequence[str] = field(default=(), repr=False)  # of --set
    overrides: Mapping[str, Any] = field(default_factory=dict, repr=False)  # a host program's own patch

    def layers_over_file(self) -> list[Layer]:
        layers = list(_environment_layers(self.environment))
        if self.backends:
            layers.append(("--backend", {"backends": list(self.backends)}))
        layers += [("--set", parse_assignment(assignment)) for assignment in self.assignments]
        return [*layers, ("", self.overrides)]

    def overridden_keys(self) -> dict[str, str]:
        """The keys on which the file has no say, each with the variable or flag that gives it."""
        layers = self.layers_over_file()
        return {format_key(path): origin for origin, patch in layers for path, _ in leaves(patch)}

    def has_secret_in_flags(self) -> bool:
        given = [leaf for assignment in self.assignments for leaf in leaves(parse_assignment(assignment))]
        return any(holds_secret(path, value) for path, value in [(("backends",), self.backends), *given])

    def load(self) -> Settings:
        """Raises SettingsError."""
        layers: list[Layer] = [(str(self.file), read_file(self.file))] if self.file else []
        layers += self.layers_over_file()

        def origin_of(path: KeyPath) -> str:
            givers = (origin for origin, patch in reversed(layers) if look_up(patch, path) is not None)
            return next(givers, str(self.file or ""))

        data: dict[str, Any] = {}
        for _, patch in layers:
            data = merge(data, patch)
        return validate(data, origin_of)
