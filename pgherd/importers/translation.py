"""pgherd's settings in the making, with an account of every setting that they came from."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import tomlkit

from pgherd.config.keys import KeyPath, look_up
from pgherd.errors import Problem
from pgherd.importers.notes import Note, Reason, Weight, explain
from pgherd.importers.source import Entry, SourceError

Value = TypeVar("Value")
Default = TypeVar("Default")
Reader = Callable[[str], Any]  # raises ValueError with what the value must be


class Translation:
    def __init__(self) -> None:
        self.data: dict[str, Any] = {}
        self.is_whole = True  # every line was understood, and gives a valid setting
        self._notes: dict[Note, None] = {}
        self._problems: dict[Problem, None] = {}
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

    def toml(self) -> str:
        return tomlkit.dumps(self.data)

    @property
    def notes(self) -> list[Note]:
        return sorted(self._notes, key=lambda note: note.weight)

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems)

    def note(self, entry: Entry | None, text: str, weight: Weight = Weight.CHANGE) -> None:
        self._notes[Note(weight, f"{entry.place}: {entry.key}: {text}" if entry else text)] = None

    def refuse(self, problem: Problem, *, is_outside_the_file: bool = False) -> None:
        self._problems[problem] = None
        self.is_whole &= is_outside_the_file

    @contextlib.contextmanager
    def going_on(self) -> Iterator[None]:
        """A SourceError ends only the block, so that one run finds every problem."""
        try:
            yield
        except SourceError as error:
            self.refuse(Problem("", str(error)))

    def origin_of(self, path: KeyPath) -> str:
        """The line that a setting came from, if any."""
        within = (entry for key, entry in self._origins.items() if key[: len(path)] == path)
        entry = next(within, None) if path else None
        return f"{entry.place}: {entry.key}" if entry else ""


class Unread:
    """The settings of one section. Whatever is not taken is reported by `finish`, so none can get lost."""

    def __init__(self, entries: Iterable[Entry], translation: Translation) -> None:
        self._translation = translation
        self.entries: dict[str, Entry] = {}
        for entry in entries:
            if earlier := self.entries.pop(entry.key, None):
                translation.note(earlier, f"overridden at {entry.place}", Weight.HARMLESS)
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
            self.refuse(key, f"must be {error}")
            return default

    def refuse(self, key: str, text: str) -> None:
        """Of a setting that has been taken."""
        self._translation.refuse(Problem("", text, f"{self.taken[key].place}: {key}"))

    def carry(self, key: str, read: Reader, target: str | KeyPath, default: Any = None) -> None:
        """Copy a setting; or, if the file does not have it, the other pooler's default where ours differs."""
        value = self.take(key, read, default)
        if value is not None and value != "":
            self._translation.put(target, value, self.taken.get(key))

    def remark(self, key: str, text: str, weight: Weight = Weight.CHANGE) -> None:
        """Say something of a setting, if the file has it."""
        if entry := self.entries.pop(key, None) or self.taken.get(key):
            self._translation.note(entry, text, weight)

    def finish(self, reasons: Sequence[Reason]) -> None:
        for key, entry in self.entries.items():
            note = explain(key, entry.value, reasons)
            self._translation.note(entry, note.text, note.weight)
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


def host_name(text: str) -> str:
    if not re.fullmatch(r"/.*|[\w.:%-]*", text):
        raise ValueError("a host name, an address or a socket's directory; fill in a template first")
    return text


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
