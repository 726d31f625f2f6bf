"""PostgreSQL's regular expressions, as rules and maps use them: on bytes, and with ASCII classes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pgherd.auth.outcome import UnavailableError
from pgherd.base.names import from_bytes, to_bytes

if TYPE_CHECKING:
    import regex

# A client chooses the text, and some expressions backtrack without end.
MATCH_TIMEOUT_SECONDS = 0.1

_PIECE = re.compile(
    r"\\.|\[\[:[<>]:\]\]|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\(\?[a-z]+\)|(?:[*+?]|\{\d[\d,]*\})\??|.",
    re.DOTALL,
)
_SPELT_OTHERWISE = {"$": r"\Z", r"\y": r"\b", r"\Y": r"\B", "[[:<:]]": r"\m", "[[:>:]]": r"\M", "{": r"\{"}
_NON_GREEDY = re.compile(r"[*+?{].*\?")
_UNSUPPORTED = re.compile(r"\\[bBcx]|\(\?(?!i\))[a-z]+\)|\[.*\[([.=]).+\1\].*\]")


@dataclass(frozen=True)
class Pattern:
    text: str
    compiled: regex.Pattern[bytes] = field(repr=False, compare=False)

    def search(self, name: str) -> list[str | None] | None:
        """The parenthesised parts of the match, if there is one. Raises UnavailableError."""
        try:
            match = self.compiled.search(to_bytes(name), timeout=MATCH_TIMEOUT_SECONDS)
        except TimeoutError:
            raise UnavailableError(f"the regular expression {self.text} takes too long") from None
        return [None if part is None else from_bytes(part) for part in match.groups()] if match else None


def compile_pattern(text: str) -> Pattern:
    """`text` begins with its slash. Raises ValueError."""
    import regex

    pieces = _PIECE.findall(text[1:])
    if odd := next(filter(_UNSUPPORTED.fullmatch, pieces), None):
        raise ValueError(f"{odd} is not supported in the regular expression {text}")
    flags = regex.DOTALL | regex.ASCII | regex.VERSION0
    if not any(map(_NON_GREEDY.fullmatch, pieces)):
        flags |= regex.POSIX  # the longest match, not the first
    try:
        translated = "".join(_SPELT_OTHERWISE.get(piece, piece) for piece in pieces)
        return Pattern(text, regex.compile(to_bytes(translated), flags))
    except regex.error as error:
        raise ValueError(f"invalid regular expression {text}: {error}") from None
