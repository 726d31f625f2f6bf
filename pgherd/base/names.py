"""The names of roles and databases, which PostgreSQL compares as bytes in no particular encoding.

In Python, bytes that are not UTF-8 are lone surrogates. A query would refuse or convert them as text."""


def to_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def from_bytes(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def for_display(name: str) -> str:
    return to_bytes(name).decode(errors="backslashreplace")


def bytes_in(column: str) -> str:
    """SQL for the bytea that a column of names holds."""
    return f"decode(replace({column}::text, chr(92), repeat(chr(92), 2)), 'escape')"


def is_named(column: str, parameter: str, *names: str) -> str:
    """SQL for whether a column is among `names`, which are to be bound as a bytea[]. ASCII uses the index."""
    if all(map(str.isascii, names)):
        return f"{column} = ANY(ARRAY(SELECT convert_from(unnest({parameter}::bytea[]), 'UTF8')::name))"
    return f"{bytes_in(column)} = ANY({parameter}::bytea[])"
