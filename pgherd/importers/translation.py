"""pgherd's settings in the making, with an account of every setting that they came from."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from pgherd.config import validate
from pgherd.config.keys import KeyPath, look_up
from pgherd.importers.source import Entry, SourceError

Value = TypeVar("Value")
Default = TypeVar("Default")
Reader = Callable[[str], Any]  # raises ValueError with what the value must be


class Translation:
    def __init__(self) -> None:
        self.data: dict[str, Any] = {}
        self.notes: list[str] = []  # never hold a value from the file: it may be a password
        self._origins: dict[KeyPath, Entry] = {}

    def put(self, key: str | KeyPath, value: Any, origin: Entry | None = None) -> None:
        path = tuple(key.split(".")) if isinstance(key, str) else key
        table = self.data
        for name in path[:-1]:
            table = table.setdefault(name, {})
        table[path[-1]] = value
        if origin:
            self._origins[path] = origin

    def get(self, key: str | KeyPath) -> Any:
        return look_up(self.data, tuple(key.split(".")) if isinstance(key, str) else key)

    def note(self, entry: Entry | None, text: str) -> None:
        self.notes.append(f"{entry.place}: {entry.key}: {text}" if entry else text)

    def check(self) -> None:
        """Raises SettingsError, which names the line that a bad value came from."""

        def origin_of(path: KeyPath) -> str:
            within = (entry for key, entry in self._origins.items() if key[: len(path)] == path)
            entry = next(within, None) if path else None
            return f"{entry.place}: {entry.key}" if entry else ""

        validate(self.data, origin_of)


class Unread:
    """The settings of one section. Whatever is not taken is reported by `finish`, so none can get lost."""

    def __init__(self, entries: Iterable[Entry], translation: Translation) -> None:
        self._translation = translation
        self.entries: dict[str, Entry] = {}
        for entry in entries:
            if earlier := self.entries.pop(entry.key, None):
                translation.note(earlier, f"overridden at {entry.place}")
            self.entries[entry.key] = entry
        self.taken: dict[str, Entry] = {}

    def take(self, key: str, read: Callable[[str], Value], default: Default) -> Value | Default:
        entry = self.entries.pop(key, None) or self.taken.get(key)
        if entry is None:
            return default
        self.taken[key] = entry
        try:
            return read(entry.value.strip() if read is not str else entry.value)
        except ValueError as error:
            raise SourceError(f"{entry.place}: {key}: must be {error}") from None

    def carry(self, key: str, read: Reader, target: str | KeyPath, default: Any = None) -> None:
        """Copy a setting; or, if the file does not have it, the other pooler's default where ours differs."""
        value = self.take(key, read, default)
        if value is not None and value != "":
            self._translation.put(target, value, self.taken.get(key))

    def remark(self, key: str, text: str) -> None:
        """Say something of a setting, if the file has it."""
        if entry := self.entries.pop(key, None) or self.taken.get(key):
            self._translation.note(entry, text)

    def finish(self, reasons: Mapping[str, str]) -> None:
        """`reasons` has, for patterns of keys, why there is no equivalent."""
        for key, entry in self.entries.items():
            reason = next(
                (
                    text
                    for keys, text in reasons.items()
                    if any(fnmatchcase(key, one) for one in keys.split())
                ),
                None,
            )
            self._translation.note(entry, f"no equivalent: {reason}" if reason else "no equivalent")
        self.entries.clear()


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,10}", text):
        raise ValueError("a whole number, 0 or more")
    return int(text)


def boolean(text: str) -> bool:
    if text.lower() not in ("on", "true", "yes", "1", "off", "false", "no", "0"):
        raise ValueError("on or off")
    return text.lower() in ("on", "true", "yes", "1")


def one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text.lower()

    return read


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


_UNITS = {"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}


def seconds(text: str, default_unit: str = "s") -> float:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)\s*(us|ms|s|min|h|d)?", text.lower())
    if match is None:
        raise ValueError("a time, such as 60, 0.5 or 5min")
    value = round(float(match[1]) * _UNITS[match[2] or default_unit], 6)
    return math.floor(value) if value.is_integer() else value


def backend_url(
    host: str, port: int, *, user: str = "", password: str = "", dbname: str = "", **parameters: object
) -> str:
    credentials = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "")
    place = f"[{host}]" if ":" in host and not host.startswith("/") else quote(host, safe="")
    query = urlencode({name: value for name, value in parameters.items() if value}, quote_via=quote, safe="/")
    return (
        f"postgresql://{credentials}{'@' if credentials else ''}{place}:{port}"
        f"{'/' if dbname else ''}{quote(dbname, safe='')}{'?' if query else ''}{query}"
    )
