"""Describes the extension `pgherd._native` to cffi. As a script, writes its C glue to the given file."""

import re
import sys
from graphlib import TopologicalSorter
from pathlib import Path

from cffi import FFI

LIBWORKER = Path("libworker")


def shared_headers() -> dict[str, str]:
    """The text of each header that Python sees, by name, each after those that it includes."""
    texts = {
        path.name: path.read_text(encoding="utf-8")
        for path in sorted((LIBWORKER / "include" / "pgherd").glob("*.h"))
        if "plugin" not in path.name
    }
    includes = {name: re.findall(r'#include "pgherd/(.+)"', text) for name, text in texts.items()}
    return {name: texts[name] for name in TopologicalSorter(includes).static_order() if name in texts}


def without_directives(header: str) -> str:
    return re.sub(r"^[ \t]*#(?:.*\\\n)*.*$", "", header, flags=re.MULTILINE)


def flags(*names: str) -> list[str]:
    text = (LIBWORKER / "flags.mk").read_text(encoding="utf-8")
    assignments = dict(re.findall(r"^(\w+) = (.*)$", text, flags=re.MULTILINE))
    return [flag for name in names for flag in assignments[name].split()]


headers = shared_headers()
ffibuilder = FFI()
ffibuilder.cdef("\n".join(f'# 1 "{name}"\n{without_directives(text)}' for name, text in headers.items()))
ffibuilder.set_source(
    "pgherd._native",
    "\n".join(f'#include "pgherd/{name}"' for name in headers),
    sources=sorted(map(str, LIBWORKER.rglob("*.c"))),
    depends=sorted(map(str, LIBWORKER.rglob("*.h"))),
    extra_compile_args=flags("LANGUAGE_FLAGS", "COMPILE_FLAGS", "RELEASE_FLAGS"),
    extra_link_args=flags("RELEASE_FLAGS", "LINK_FLAGS"),
)

if __name__ == "__main__":
    ffibuilder.emit_c_code(sys.argv[1])
