"""Text as editors save it: in UTF-8 or UTF-16, with any line ending."""

import codecs
import os
import re
from typing import Literal

MAX_FILE_BYTES = 16 * 2**20
TOO_LARGE = f"is larger than {MAX_FILE_BYTES // 2**20} MB"
# What editors and web pages leave around a line, and no one can see.
BLANKS = " \t\f\v\u00a0\u200b\ufeff\x1a"


def read_limited(path: str | os.PathLike[str], most: int = MAX_FILE_BYTES) -> bytes:
    """One byte more than `most` if the file is larger. Raises OSError."""
    with open(path, "rb") as file:
        return file.read(most + 1)


def decode(content: bytes, errors: Literal["strict", "replace", "surrogateescape"]) -> str:
    """With plain line ends. Under "strict" it raises UnicodeDecodeError."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "strict" if errors == "strict" else "replace")
    else:
        text = content.decode("utf-8-sig", errors)
    return re.sub(r"\r\r?\n|\r", "\n", text)
