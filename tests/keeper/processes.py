"""Finding a pooler's processes."""

import contextlib
from pathlib import Path

from tests.support.processes import descendants, is_alive


def process_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def named(ancestor, name):
    found = []
    for pid in descendants(ancestor):
        with contextlib.suppress(OSError):
            if process_status(pid)["Name"] == name and is_alive(pid):
                found.append(pid)
    return found
