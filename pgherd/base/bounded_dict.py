"""A mapping of limited size, for what workers and unknown clients can add to."""

from collections import OrderedDict
from typing import TypeVar

MAX_ENTRIES = 16384

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedDict(OrderedDict[Key, Value]):
    """When it is full, the entry that was written longest ago is forgotten."""

    def __setitem__(self, key: Key, value: Value) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > MAX_ENTRIES:
            self.popitem(last=False)
