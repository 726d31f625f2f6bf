"""What decides whether a template that an earlier run migrated can be used again."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pgherd.base.version import __version__
from pgherd.errors import PgherdError


@dataclass(frozen=True)
class CacheKey:
    """Files, directories and patterns that start from `root`, and the text of what runs the migrations."""

    root: Path
    patterns: tuple[str, ...]
    recipe: tuple[str, ...]

    def digest(self) -> str:
        """Of the files as they are now."""
        contents = []
        for path in sorted({path for pattern in self.patterns for path in files_named(self.root, pattern)}):
            try:
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise PgherdError(f"cannot read {path}: {error.strerror}") from None
            contents.append((os.path.relpath(path, self.root), content))
        return digest_of(self.recipe, contents)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii((__version__, *parts)).encode()).hexdigest()[:32]


def files_named(root: Path, pattern: str) -> list[Path]:
    """In natural order, so that 2 comes before 10. Naming none is an error: it would hide every change."""
    is_literal = os.path.exists(root / pattern)
    named = [pattern] if is_literal else glob.glob(pattern, root_dir=root, recursive=True)
    files = {file for name in named for file in _files_in(root / name) if "__pycache__" not in file.parts}
    if not files:
        raise PgherdError(f"{pattern} names no file in {root}")
    return sorted(files, key=_natural_order)


def _files_in(path: Path) -> Iterable[Path]:
    below = glob.glob("**", root_dir=path, recursive=True) if path.is_dir() else [""]
    return filter(Path.is_file, (path / name for name in below))


def _natural_order(path: Path) -> list[tuple[str, int]]:
    # A version such as V1__a comes before V1.1__b and V1_1__b.
    text = str(path).replace("__", " ")
    return [(words, int(number or -1)) for words, number in re.findall(r"([^0-9]*)([0-9]*)", text)]
