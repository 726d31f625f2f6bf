"""Fails if a Python import or a C include points up through the layers."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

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
    {"address", "credentials", "spare", "cluster", "admin", "importers", "logs"},
    {"config"},
    {"errors", "linux", "loop_thread", "saslprep", "_native"},
]
C_LAYERS = [
    {"fork"},
    {"worker", "keeper"},
    {"session"},
    {"pool"},
    {"accept"},
    {"login"},
    {"board"},
    {"io"},
    {"wire"},
    {"base"},
    {"include"},
]

Use = tuple[Path, str, str]  # a file, the part that it belongs to, and a part that it uses


def python_uses() -> Iterator[Use]:
    for path in [*Path("pgherd").rglob("*.py"), *Path("api").rglob("*.py")]:
        part = "api" if path.parts[0] == "api" else path.parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                modules = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                continue
            for module in modules:
                if (used := re.match(r"pgherd\.(\w+)", module)) and used[1] != "__version__":
                    yield path, part, "herd" if used[1] in ("Herd", "AsyncHerd") else used[1]


def c_uses() -> Iterator[Use]:
    for path in Path("libworker").glob("*/**/*.[ch]"):
        for used in re.findall(r'#include "(\w+)/', path.read_text(encoding="utf-8")):
            yield path, path.parts[1], "include" if used == "pgherd" else used


def complaints(uses: Iterator[Use], layers: list[set[str]]) -> Iterator[str]:
    depth = {part: row for row, parts in enumerate(layers) for part in parts}
    for path, part, used in uses:
        if unknown := {part, used} - depth.keys():
            yield f"{path}: {unknown.pop()} has no layer: give it one in {sys.argv[0]}"
        elif part != used and depth[used] <= depth[part]:
            yield f"{path}: {part} must not use {used}"


if __name__ == "__main__":
    found = {*complaints(python_uses(), PYTHON_LAYERS), *complaints(c_uses(), C_LAYERS)}
    sys.exit("\n".join(sorted(found)) or None)
