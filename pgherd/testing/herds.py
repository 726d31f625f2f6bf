"""`Herd`, with what only a test may do."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pgherd.errors import PgherdError
from pgherd.herd import Herd
from pgherd.model import Pool, Stats
from pgherd.testing.audit import AuditFinding
from pgherd.testing.budgets import count_complaint, repeat_complaint
from pgherd.testing.capture import Capture, Recorder
from pgherd.testing.controls import hooks_of
from pgherd.testing.faults import Faults
from pgherd.testing.sql_text import Matching, matches

if TYPE_CHECKING:
    from pgherd.herd.address import Address
    from pgherd.herd.embedded import Embedded
    from pgherd.testing.run_state import RunState


class TestHerd(Herd):
    """A `Herd` started for testing: the only kind that has `faults` and `capture()`."""

    __test__ = False  # not a class of tests, whatever its name suggests to pytest
    _for_testing = True

    @functools.cached_property
    def faults(self) -> Faults:
        return Faults(self._pooler)

    @contextlib.contextmanager
    def capture(self) -> Iterator[Capture]:
        """Record the statements, transactions and connections that pass during the block."""
        pooler, recorder = self._pooler, Recorder()
        is_recording = True

        def catch_up() -> None:
            if is_recording:
                pooler.run(hooks_of(pooler).catch_up())

        catch_up()
        pooler.run(hooks_of(pooler).attach(recorder))
        try:
            yield Capture(recorder, catch_up)
        finally:
            catch_up()
            is_recording = False
            pooler.run(hooks_of(pooler).detach(recorder))

    def assert_queries(
        self, exactly: int | None = None, *, at_most: int | None = None, matching: Matching = None
    ) -> contextlib.AbstractContextManager[Capture]:
        """Fail unless the block runs that many of what `Capture.queries` lists, or of those that match."""
        if (exactly is None) == (at_most is None):
            raise TypeError("give either a number, as in assert_queries(2), or at_most=")

        def complaint(queries: list[str]) -> str | None:
            return count_complaint([sql for sql in queries if matches(sql, matching)], exactly, at_most)

        return _Assertion(self.capture(), complaint)

    def assert_no_repeats(
        self, *, at_most: int = 1, ignoring: Matching | Sequence[Matching] = ()
    ) -> contextlib.AbstractContextManager[Capture]:
        """Fail if the block runs a query more often than that, whatever its values: the mark of N+1."""
        if at_most < 1:
            raise ValueError(f"at_most must be at least 1, not {at_most}")
        ignored = [ignoring] if isinstance(ignoring, str | re.Pattern) else list(ignoring or ())
        return _Assertion(self.capture(), lambda queries: repeat_complaint(queries, at_most, ignored))


class _Assertion(contextlib.AbstractContextManager[Capture]):
    """A class, so that the traceback of a failure ends at the test's own `with`."""

    def __init__(
        self,
        capturing: contextlib.AbstractContextManager[Capture],
        complaint: Callable[[list[str]], str | None],
    ) -> None:
        self._capturing = capturing
        self._complaint = complaint

    def __enter__(self) -> Capture:
        self._seen = self._capturing.__enter__()
        return self._seen

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        __tracebackhide__ = True
        self._capturing.__exit__(None, None, None)
        if kind is None and (complaint := self._complaint(self._seen.queries)):
            raise AssertionError(complaint)


class DatabaseHerd(TestHerd):
    """What the fixtures give: one database behind a pooler that the plugin starts and stops."""

    def __init__(self, run: RunState, pooler: Embedded, faults: Faults, database: str) -> None:
        self._run_state = run
        self._pooler = pooler
        self.faults = faults
        self.database = database

    @property
    def role(self) -> str:
        """A user that is no superuser and owns nothing, so that row-level security applies to it."""
        return self._run_state.template.role

    def configure(self, /, **sections: Any) -> None:
        """Until the test ends or, when called by a fixture of wider scope, for as long as this one lasts."""
        super().configure(**sections)
        if self._run_state.test is None:
            self._run_state.lasting_patches.append((self.database, sections))

    def stats(self) -> Stats:
        """With counters from the start of the present test."""
        case = self._run_state.test
        return super().stats() - case.first_stats[self._pooler] if case else super().stats()

    def pools(self) -> list[Pool]:
        """Without those of earlier tests' databases."""
        return [pool for pool in super().pools() if pool.dbname not in self._run_state.released]

    def audit(self) -> list[AuditFinding]:
        """What the audit would report if the test ended now. Findings read here are not reported again."""
        if self._run_state.test is None or self._run_state.test.audit_level == "off":
            raise PgherdError("the audit is off: turn it on with @pytest.mark.pgherd(audit='warn')")
        return self._run_state.test.take_findings()

    def start(self) -> NoReturn:
        raise PgherdError("the pytest plugin starts and stops this pooler: make a TestHerd of your own")

    def stop(self, *, drain: bool = False) -> NoReturn:
        self.start()

    def _address(self, database: str | None, user: str | None, password: str | None, direct: bool) -> Address:
        return super()._address(database or self.database, user, password, direct)
