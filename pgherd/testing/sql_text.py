"""Rough readings of SQL, good enough to aim a fault or to name a culprit. PostgreSQL decides what is true."""

import re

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
_CUSTOM_SETTING = re.compile(
    r"""(?:\bset\s+(?:session\s+)?|\b(?:set_config|current_setting)\s*\(\s*'+)"""
    r"""("?[^\W\d][\w$]*"?(?:\."?[^\W\d][\w$]*"?)+)""",
    _FLAGS,
)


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


def custom_settings(sql: str) -> set[str]:
    """Names such as `app.tenant` that it sets or reads. PostgreSQL lists them nowhere."""
    return {name.replace('"', "").lower() for name in _CUSTOM_SETTING.findall(sql)}
