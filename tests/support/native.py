"""Compiles C for a test: parts of libworker that Python cannot reach, harnesses and plugins."""

import os
import subprocess
from pathlib import Path

from cffi import FFI

ROOT = Path(__file__).resolve().parents[2]
FLAGS = [
    "-std=c11",
    "-D_GNU_SOURCE",
    "-Ilibworker",
    "-Ilibworker/include",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-O1",
    "-g",
    "-fPIC",
]
SANITIZER_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def compile_library(directory, *sources, flags=()):
    """Build sources (absolute, or relative to the checkout) into a shared library, and return its path."""
    library = Path(directory) / f"{Path(sources[0]).stem}.so"
    environment = dict(os.environ)
    sanitizers = SANITIZER_FLAGS if "asan" in environment.pop("LD_PRELOAD", "") else []
    command = ["cc", "-shared", *FLAGS, *sanitizers, "-o", library, *sources, *flags]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return library


def load_library(directory, declarations, *sources, flags=()):
    """Build and load sources; return `ffi, lib`, where `lib` holds the C `declarations`."""
    ffi = FFI()
    ffi.cdef(declarations)
    return ffi, ffi.dlopen(str(compile_library(directory, *sources, flags=flags)))
