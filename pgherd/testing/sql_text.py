"""Rough readings of SQL, good enough to aim a fault or to name a culprit. PostgreSQL decides what is true."""

import itertools
import re
from collections.abc import Sequence

from pgherd.observe.logs import printable

Matching = str | re.Pattern[str] | None

_OPENING = r"(?:\s|--[^\n]*|/\*.*?\*/)*+"
_FLAGS = re.IGNORECASE | re.DOTALL
# Held to its end, since the END of a function's body is followed by a quote.
_COMMIT = re.compile(
    rf"{_OPENING}(?:commit|end)(?:\s+(?:work|transaction|and|no|chain|prepared\s*'[^']*'))*{_OPENING}(?:;|$)",
    _FLAGS,
)
_BEGIN_OR_ROLLBACK = re.compile(rf"{_OPENING}(?:begin|start|rollback|abort)\b[^;]*;?\s*$", _FLAGS)
_CONTROL = re.compile(
    rf"{_OPENING}(?:begin|start|commit|end|rollback|abort|savepoint|release)\b[^;]*;?\s*$", _FLAGS
)
# Settings, cursors, the pings of connection pools, and the statement with which asyncpg's resets.
_HOUSEKEEPING = re.compile(
    rf"{_OPENING}(?:(?:set|reset|show|discard|deallocate|unlisten|fetch|close)\b|(?:select\s+1)?[\s;]*$"
    r"|select\s+pg_advisory_unlock_all\b)",
    _FLAGS,
)
# A quote or comment that is not closed runs to the end, since a long statement is cut short.
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))
    |(?P<value>e'(?:[^'\\]|\\.|'')*+'?|[bx]?'(?:[^']|'')*+'?|\$(?P<tag>[^\W\d]\w*+|)\$.*?(?:\$(?P=tag)\$|\Z)
        |\$\d+|(?<=[=<>(,\[\s])-?\.?\d[\w.]*+(?:(?<=e)[+-]\d+)?|\d[\w.]*+|(?:true|false)\b)
    |"(?:[^"]|"")*+"?|\w[\w$]*+""",
    _FLAGS | re.VERBOSE,
)
_LIST = re.compile(r"(\bIN ?\(|\[) ?\?(?:::\w+)?(?: ?, ?\?(?:::\w+)?)*+ ?(?=[)\]])", re.IGNORECASE)
_ROWS = re.compile(r"(\([^()]*+\))(?: ?, ?\1)++")
SHOWN_LENGTH = 300


def matches(sql: str, matching: Matching) -> bool:
    """A string matches anywhere, whatever the case and spacing; a compiled pattern is searched for."""
    if isinstance(matching, re.Pattern):
        return matching.search(sql) is not None
    return matching is None or one_line(matching).lower() in one_line(sql).lower()


def one_line(sql: str) -> str:
    return " ".join(sql.split())


def is_commit(sql: str) -> bool:
    """Whether it is a COMMIT, or several statements of which the last is."""
    last = "" if matches(sql, "begin atomic") else sql.rstrip("; \t\r\n").rpartition(";")[2]
    return any(_COMMIT.match(text) for text in (sql, last))


def is_begin_or_rollback(sql: str) -> bool:
    return _BEGIN_OR_ROLLBACK.match(sql) is not None


def is_transaction_control(sql: str) -> bool:
    return _CONTROL.match(sql) is not None


def ends_at_savepoint(transaction: Sequence[str]) -> bool:
    """As when a framework runs a class of tests in one transaction, and undoes each."""
    closing = itertools.takewhile(is_transaction_control, reversed(transaction))
    return any(matches(sql, "rollback to") for sql in closing)


def is_housekeeping(sql: str) -> bool:
    return _HOUSEKEEPING.match(sql) is not None


def shape_of(sql: str) -> str:
    """With `?` for each value, no comments, and one item for a list of values or of rows."""
    masked = _TOKEN.sub(lambda token: " " if token["comment"] else "?" if token["value"] else token[0], sql)
    return _ROWS.sub(r"\1", _LIST.sub(r"\1?", one_line(masked))).rstrip("; ")


def shortened(sql: str) -> str:
    """One printable line. The middle goes, since an ORM's long list of columns comes before what matters."""
    line = printable(one_line(sql))
    half = SHOWN_LENGTH // 2
    return line if len(line) <= SHOWN_LENGTH else f"{line[:half]} ... {line[-half:]}"


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number} {noun if number == 1 else plural}"
