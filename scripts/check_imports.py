"""Fails if a Python import or a C include points up through the layers, or if some go round in a circle.

Within a layer's part, an import under TYPE_CHECKING may point back: a component's annotations name its owner.
The argument is the root of a checkout; by default, this one.
"""

import ast
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

# From the top down. A part may use those in later rows, and none in its own.
PYTHON_LAYERS = [
    {"__main__"},
    {"cli"},
    {"bench"},
    {"testing"},
    {"__init__"},
    {"herd"},
    {"embedded"},
    {"api"},
    {"supervisor"},
    {"address", "credentials", "spare", "cluster", "importers", "logs"},
    {"config"},
    {"scram_keys"},
    {"errors", "linux", "loop_thread", "saslprep", "signals", "text_files", "waiting", "_native"},
]
C_LAYERS = [
    {"fork"},
    {"worker", "keeper"},
    {"relay"},
    {"session"},
    {"pipeline", "pool"},
    {"state"},
    {"accept"},
    {"login"},
    {"board"},
    {"io", "sql"},
    {"wire"},
    {"base"},
    {"include"},
]


class Use(NamedTuple):
    """Both names are paths below pgherd/ or libworker/, so that their first step is a part."""

    file: Path
    user: str
    used: str
    is_annotation: bool = False


def python_uses(root: Path) -> Iterator[Use]:
    files = {
        str(file.relative_to(base).with_suffix("")): file
        for base, tree in ((root / "pgherd", root / "pgherd"), (root, root / "api"))
        for file in sorted(tree.rglob("*.py"))
    }
    for name, file in files.items():
        tree = ast.parse(file.read_bytes())
        guards = [node for node in ast.walk(tree) if isinstance(node, ast.If) and is_type_checking(node)]
        guarded = {node for guard in guards for statement in guard.body for node in ast.walk(statement)}
        for node in ast.walk(tree):
            for top, *steps in imported_names(node, name):
                if top == "pgherd" and steps != ["__version__"]:
                    yield Use(file, name, module_of(steps, files), node in guarded)


def is_type_checking(guard: ast.If) -> bool:
    return ast.unparse(guard.test).removeprefix("typing.") == "TYPE_CHECKING"


def imported_names(node: ast.AST, user: str) -> list[list[str]]:
    if isinstance(node, ast.Import):
        return [alias.name.split(".") for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        package = ["pgherd", *user.split("/")][: -node.level] if node.level else []
        module = node.module.split(".") if node.module else []
        return [[*package, *module, alias.name] for alias in node.names]
    return []


def module_of(steps: list[str], files: dict[str, Path]) -> str:
    """The module that a dotted name leads to, or lies in."""
    for length in range(len(steps), 0, -1):
        path = "/".join(steps[:length])
        for name in (path, f"{path}/__init__"):
            if name in files:
                return name
    return "_native" if steps[:1] == ["_native"] else "__init__"


def c_uses(root: Path) -> Iterator[Use]:
    base = (root / "libworker").resolve()
    for file in sorted(base.glob("*/**/*.[ch]")):
        for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text("utf-8"), re.MULTILINE):
            places = ((directory / header).resolve() for directory in (file.parent, base, base / "include"))
            if found := next((place for place in places if place.is_file() and base in place.parents), None):
                yield Use(file, str(file.relative_to(base)), str(found.relative_to(base)))


def complaints(uses: list[Use], layers: list[set[str]], language: str) -> Iterator[str]:
    if not uses:
        yield f"found no {language} to check"
    depth = {part: row for row, parts in enumerate(layers) for part in parts}
    order: TopologicalSorter[str] = TopologicalSorter()
    for use in uses:
        part, used_part = use.user.partition("/")[0], use.used.partition("/")[0]
        if unknown := {part, used_part} - depth.keys():
            yield f"{use.file}: {unknown.pop()} has no layer: give it one in {Path(__file__).name}"
        elif part != used_part and depth[used_part] <= depth[part]:
            yield f"{use.file}: {part} must not use {used_part}"
        elif not use.is_annotation:
            order.add(use.user, use.used)
    try:
        order.prepare()
    except CycleError as error:
        yield f"a circle: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    checkout = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]
    found = {
        *complaints(list(python_uses(checkout)), PYTHON_LAYERS, "Python"),
        *complaints(list(c_uses(checkout)), C_LAYERS, "C"),
    }
    sys.exit("\n".join(sorted(found)) or None)
