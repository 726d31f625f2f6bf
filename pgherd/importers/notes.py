"""What an import has to say about settings that it could not carry over as they were."""

from collections.abc import Sequence
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import NamedTuple


class Weight(IntEnum):
    """In the order in which notes are shown."""

    GRAVE = 0  # a change that bears on where data goes
    CHANGE = 1
    TO_DO = 2
    HARMLESS = 3


HEADINGS = {
    Weight.GRAVE: "What changes",
    Weight.CHANGE: "What changes",
    Weight.TO_DO: "To do before the start",
    Weight.HARMLESS: "Left out, with no effect on clients",
}


class Note(NamedTuple):
    weight: Weight
    text: str  # never holds a value from the file, which may be a password


class Reason(NamedTuple):
    """Why some settings have no equivalent."""

    weight: Weight
    keys: str  # patterns, between spaces
    text: str


def explain(key: str, value: str, reasons: Sequence[Reason]) -> Note:
    """The first reason that fits. A setting that is turned off changes nothing by its absence."""
    for reason in reasons:
        if any(fnmatchcase(key, pattern) for pattern in reason.keys.split()):
            is_off = value.strip().lower() in ("", "0", "off", "false", "no")
            return Note(Weight.HARMLESS if is_off else reason.weight, f"no equivalent: {reason.text}")
    return Note(Weight.CHANGE, "no equivalent: the import does not know this setting")
