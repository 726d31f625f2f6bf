"""Text files as people keep them: in UTF-8 or UTF-16, with any line ending, and including others."""

import os
import re
from pathlib import Path
from typing import Literal

import webencodings

MAX_FILE_BYTES = 16 * 2**20
TOO_LARGE = f"is larger than {MAX_FILE_BYTES // 2**20} MB"
# What editors and web pages leave around a line, and no one can see.
BLANKS = " \t\f\v\u00a0\u200b\ufeff\x1a"


def read_limited(path: str | os.PathLike[str], most: int = MAX_FILE_BYTES) -> bytes:
    """One byte more than `most` if the file is larger. Raises OSError."""
    with open(path, "rb") as file:
        return file.read(most + 1)


def decode(content: bytes, errors: Literal["strict", "replace", "surrogateescape"]) -> str:
    """With plain line ends. Raises UnicodeDecodeError under "strict", and perhaps for damaged UTF-16."""
    text, _ = webencodings.decode(content, "utf-8", errors)
    return re.sub(r"\r\r?\n|\r", "\n", text)


def included_files(directive: str, target: Path) -> list[Path]:
    """What PostgreSQL's `include`, `include_if_exists` or `include_dir` stands for. Raises ValueError."""
    try:
        if directive == "include_dir":
            names = sorted(os.listdir(target))  # a glob would take an unreadable directory for an empty one
            return [target / name for name in names if name.endswith(".conf") and not name.startswith(".")]
        if directive == "include_if_exists":
            target.stat()
    except (FileNotFoundError, NotADirectoryError):
        if directive == "include_dir":
            raise ValueError(f"{target} is not a directory") from None
        return []
    except OSError as error:
        raise ValueError(f"cannot read {target}: {error.strerror}") from None
    return [target]
