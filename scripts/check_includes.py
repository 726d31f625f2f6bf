"""Fails if a C include points up through the layers, or if modules or folders go round in a circle.

A `.c` file and its header are one module.
"""

import argparse
import itertools
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

# From the top down. A folder may use those in later rows, and none in its own.
LAYERS = [
    {"fork"},
    {"worker", "keeper", "notifier"},
    {"relay", "accept"},
    {"session", "auth"},
    {"pipeline", "pool", "notifications"},
    {"activity"},
    {"state", "connect"},
    {"credentials", "tls"},
    {"shared", "sql"},
    {"io"},
    {"protocol"},
    {"base"},
    {"include"},
]


class Include(NamedTuple):
    """Both paths are below libworker/."""

    file: PurePath
    line: int
    header: PurePath

    def __str__(self) -> str:
        return f"libworker/{self.file}:{self.line}: includes {self.header}"


Graph = dict[str, dict[str, Include]]  # who uses whom, and the first include that shows it


def includes(base: Path) -> Iterator[Include]:
    for file in sorted(base.glob("*/**/*.[ch]")):
        for number, line in enumerate(file.read_text("utf-8").splitlines(), start=1):
            if match := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line):
                places = ((folder / match[1]).resolve() for folder in (file.parent, base, base / "include"))
                if header := next((one for one in places if one.is_file() and base in one.parents), None):
                    yield Include(file.relative_to(base), number, header.relative_to(base))


def against_layers(found: list[Include]) -> Iterator[str]:
    row_of = {folder: row for row, folders in enumerate(LAYERS) for folder in folders}
    folders = {path.parts[0] for include in found for path in (include.file, include.header)}
    for folder in sorted(folders - row_of.keys()):
        yield f"libworker/{folder} has no layer: give it one in {Path(__file__).name}"
    for include in found:
        user, used = include.file.parts[0], include.header.parts[0]
        if user != used and {user, used} <= row_of.keys() and row_of[used] <= row_of[user]:
            yield f"{include}, but {user} must not use {used}"


def shortest_circle(graph: Graph, start: str) -> list[str]:
    """The names from `start` round to itself, or none."""
    paths, seen = deque([[start]]), set()
    while paths:
        path = paths.popleft()
        for used in sorted(graph.get(path[-1], {}).keys() - seen):
            if used == start:
                return [*path, used]
            seen.add(used)
            paths.append([*path, used])
    return []


def circles(found: list[Include], kind: str, name_of: Callable[[PurePath], str]) -> Iterator[str]:
    """The shortest first. Each loses a step once it is told, so that the next tells something new."""
    graph: Graph = {}
    for include in found:
        if name_of(include.file) != name_of(include.header):
            graph.setdefault(name_of(include.file), {}).setdefault(name_of(include.header), include)
    suspects = sorted(graph)
    while present := [circle for name in suspects if (circle := shortest_circle(graph, name))]:
        suspects, names = [circle[0] for circle in present], min(present, key=len)
        steps = [f"    {graph[user][used]}" for user, used in itertools.pairwise(names)]
        yield "\n".join([f"a circle of {kind}: {' -> '.join(names)}", *steps])
        del graph[names[-2]][names[-1]]


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", nargs="?", type=Path, default=Path(__file__).parents[1])
    arguments = parser.parse_args()
    found = list(includes((arguments.checkout / "libworker").resolve()))
    complaints = list(against_layers(found)) if found else ["found no C to check"]
    complaints += circles(found, "modules", lambda path: str(path.with_suffix("")))
    complaints += circles(found, "folders", lambda path: str(path.parent))
    return "\n".join(complaints) or None


if __name__ == "__main__":
    sys.exit(main())
