"""Judgements on a list of queries, each with the statements in its complaint."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pgherd.testing.sql_text import Matching, counted, is_housekeeping, matches, shape_of, shortened

MAX_SHOWN = 50


@dataclass(frozen=True)
class Repeat:
    """Queries that differ only in their values."""

    shape: str
    count: int
    after: str  # the query before the first of them, which often fetched the rows that they are run for


def find_repeats(queries: Iterable[str]) -> list[Repeat]:
    """The most frequent first. What drivers do to keep a connection in order is left out."""
    counts: dict[str, int] = {}
    before: dict[str, str] = {}
    previous = ""
    for sql in queries:
        if not is_housekeeping(sql):
            shape = shape_of(sql)
            counts[shape] = counts.get(shape, 0) + 1
            before.setdefault(shape, previous)
            previous = sql
    repeats = [Repeat(shape, count, before[shape]) for shape, count in counts.items() if count > 1]
    return sorted(repeats, key=lambda repeat: -repeat.count)


def count_complaint(queries: Sequence[str], exactly: int | None, at_most: int | None) -> str | None:
    if len(queries) == exactly or (at_most is not None and len(queries) <= at_most):
        return None
    expected = (
        counted(exactly, "query") if exactly is not None else f"at most {counted(at_most or 0, 'query')}"
    )
    lines = [f"expected {expected}, but {len(queries)} ran"]
    lines += [f"{number:4}. {shortened(sql)}" for number, sql in enumerate(queries[:MAX_SHOWN], 1)]
    if len(queries) > MAX_SHOWN:
        lines.append(f"      and {len(queries) - MAX_SHOWN} more")
    if repeats := find_repeats(queries):
        lines += ["Repeated:", *_repeat_lines(repeats)]
    return "\n".join(lines)


def repeat_complaint(queries: Sequence[str], at_most: int, ignoring: Sequence[Matching]) -> str | None:
    judged = (sql for sql in queries if not any(matches(sql, each) for each in ignoring))
    repeats = [repeat for repeat in find_repeats(judged) if repeat.count > at_most]
    if not repeats:
        return None
    often = "once" if at_most == 1 else f"{at_most} times"
    return "\n".join(
        [f"{counted(len(repeats), 'query')} ran more than {often} (N+1)", *_repeat_lines(repeats)]
    )


def _repeat_lines(repeats: Sequence[Repeat]) -> Iterable[str]:
    for repeat in repeats[:MAX_SHOWN]:
        yield f"{repeat.count:4} times: {shortened(repeat.shape)}"
        if repeat.after:
            yield f"     after: {shortened(repeat.after)}"
