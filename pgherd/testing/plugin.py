"""The pytest plugin, found by entry point. The pooler is imported only when a test asks for it."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from pgherd.errors import PgherdError
from pgherd.testing import AuditWarning, options

if TYPE_CHECKING:
    from pgherd.testing.herds import DatabaseHerd
    from pgherd.testing.postgres import Postgres
    from pgherd.testing.rig import Rig, Template
    from pgherd.testing.trial import Trial

# All three fixtures need this one. Their own names might be another plugin's, or the suite's.
_RIG = "_pgherd_rig"

_OPTIONS = pytest.StashKey[options.Options]()
_THROWAWAY = pytest.StashKey["Postgres"]()
_TRIAL = pytest.StashKey["Trial"]()
_HAS_FAILED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", options.MARKER)
    config.stash[_OPTIONS] = options.Options(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    modes = metafunc.config.stash[_OPTIONS].modes
    if len(modes) > 1 and _RIG in metafunc.fixturenames and not options.marks_mode(metafunc.definition):
        metafunc.parametrize("_pgherd_mode", modes, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if trial := item.stash.get(_TRIAL, None):
        if report.failed:
            item.stash[_HAS_FAILED] = True
            report.sections.extend(trial.report_sections())
        if report.when == "teardown":
            del item.stash[_TRIAL]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    """The suite's fixtures clean up through the pooler, so they must not meet the test's faults."""
    if trial := item.stash.get(_TRIAL, None):
        with contextlib.suppress(PgherdError):  # `finish` tries again, and reports it
            trial.end_disruptions()
    return (yield)


@pytest.fixture
def herd(_pgherd_trial: Trial) -> DatabaseHerd:
    """A fresh database behind a real pooler. Faults, settings and counters are this test's own."""
    with _told_plainly():
        return _pgherd_trial.fresh_herd()


@pytest.fixture(scope="module")
def module_herd(_pgherd_rig: Rig) -> Iterator[DatabaseHerd]:
    """One address for a module. It leads to a database of its own, or to that of a test's `herd`."""
    with _pgherd_rig.lasting_herd() as lasting:
        yield lasting


@pytest.fixture(scope="session")
def session_herd(_pgherd_rig: Rig) -> Iterator[DatabaseHerd]:
    """One address for the run. It leads to a database of its own, or to that of a test's `herd`."""
    with _pgherd_rig.lasting_herd() as lasting:
        yield lasting


@pytest.fixture(scope="session")
def pgherd_migrations() -> None:
    """Override this to put the schema into `pgherd_template`, from which every test's database is cloned."""


@pytest.fixture(scope="session")
def pgherd_template(request: pytest.FixtureRequest, pgherd_backend: str) -> Iterator[Template]:
    """The database for `pgherd_migrations` to fill. Its `dsn()` leads straight to PostgreSQL."""
    from pgherd.testing.rig import Template

    with _told_plainly(stop=request.session):
        template = Template(pgherd_backend, request.config.stash.get(_THROWAWAY, None))
    yield template
    template.close()


@pytest.fixture(scope="session")
def pgherd_backend(request: pytest.FixtureRequest) -> str:
    """The URL of the PostgreSQL for the tests. Override this if the suite starts its own."""
    if backend := request.config.stash[_OPTIONS].backend:
        return backend
    throwaway: Postgres = request.getfixturevalue("pgherd_postgres")
    request.config.stash[_THROWAWAY] = throwaway
    return throwaway.url


@pytest.fixture(scope="session")
def pgherd_postgres(request: pytest.FixtureRequest) -> Iterator[Postgres]:
    """The throwaway PostgreSQL. Override this to give it other settings."""
    from pgherd.testing.postgres import Postgres

    with _told_plainly(stop=request.session):
        server = Postgres().start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def _pgherd_rig(
    request: pytest.FixtureRequest, pgherd_template: Template, pgherd_migrations: None
) -> Iterator[Rig]:
    from pgherd.testing.rig import Rig

    with _told_plainly(stop=request.session):
        rig = Rig(pgherd_template, request.config.stash[_OPTIONS])
    yield rig
    rig.close()


@pytest.fixture(autouse=True)
def _pgherd_mode(request: pytest.FixtureRequest) -> None:
    """Begins the trial before other fixtures, and also for a test whose pooler is from a wider scope."""
    if _RIG in request.fixturenames:
        request.getfixturevalue("_pgherd_trial")


@pytest.fixture
def _pgherd_trial(request: pytest.FixtureRequest, _pgherd_rig: Rig) -> Iterator[Trial]:
    from pgherd.testing.trial import Trial

    item = request.node
    mode = item.callspec.params.get("_pgherd_mode") if hasattr(item, "callspec") else None
    with _told_plainly():
        trial = Trial(_pgherd_rig, mode, options.marked(item))
    item.stash[_TRIAL] = trial
    yield trial

    findings = trial.finish()
    # A test that failed half way leaves things behind through no fault of the application.
    if not findings or item.stash.get(_HAS_FAILED, False):
        return
    message = "\n  ".join(["pgherd audit: unsafe behind a pooler in transaction mode", *map(str, findings)])
    if trial.audit_level == "fail":
        pytest.fail(message, pytrace=False)
    warnings.warn_explicit(message, AuditWarning, str(item.path), (item.location[1] or 0) + 1)


@contextlib.contextmanager
def _told_plainly(stop: pytest.Session | None = None) -> Iterator[None]:
    """Report what the user can mend with no traceback; with `stop`, once, and not again for every test."""
    try:
        yield
    except (PgherdError, pytest.UsageError) as error:
        if stop is not None:
            stop.shouldfail = "pgherd could not start"
        raise pytest.fail.Exception(f"pgherd: {error}", pytrace=False) from None
