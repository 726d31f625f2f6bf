"""The pytest plugin, found by entry point. The pooler is imported only when a test asks for it."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import textwrap
import warnings
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from pgherd.errors import PgherdError
from pgherd.testing import AuditWarning, options

if TYPE_CHECKING:
    from pgherd.testing.cache_key import CacheKey
    from pgherd.testing.case import Case
    from pgherd.testing.herds import DatabaseHerd
    from pgherd.testing.postgres import Postgres
    from pgherd.testing.rig import Rig
    from pgherd.testing.standby import Failover, Standby
    from pgherd.testing.template import Template

# All the herds need this one. Their own names might be another plugin's, or the suite's.
_RIG = "_pgherd_rig"

_OPTIONS = pytest.StashKey[options.Options]()
_THROWAWAY = pytest.StashKey["Postgres"]()
_RUNNING = pytest.StashKey["Rig"]()
_CASE = pytest.StashKey["Case"]()
_HAS_FAILED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", options.MARKER)
    config.stash[_OPTIONS] = chosen = options.Options(config)
    # Through the environment, so that they also hold for a `Postgres` that the suite makes.
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    if chosen.postgres_version:
        environment.setenv("PGHERD_POSTGRES_VERSION", chosen.postgres_version)
    if chosen.download:
        environment.setenv("PGHERD_POSTGRES_DOWNLOAD", "1")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    modes = metafunc.config.stash[_OPTIONS].modes
    if len(modes) > 1 and _RIG in metafunc.fixturenames and not options.marks_mode(metafunc.definition):
        metafunc.parametrize("_pgherd_mode", modes, indirect=True)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    """Skips the migrations for a template from the cache. It comes last, since async plugins wrap them."""
    if fixturedef.argname != "pgherd_migrations" or not request.config.stash[_OPTIONS].cache_key:
        return (yield)
    template: Template = request.getfixturevalue("pgherd_template")
    with pytest.MonkeyPatch.context() as patch:
        if template.is_from_cache:
            patch.setattr(fixturedef, "func", lambda **_: None)
        try:
            return (yield)
        except BaseException:
            template.abandon()
            raise


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if rig := item.config.stash.get(_RUNNING, None):
        with contextlib.suppress(PgherdError):  # only a test that needs the pooler is to hear of it
            rig.last_queries.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if case := item.stash.get(_CASE, None):
        if report.failed:
            item.stash[_HAS_FAILED] = True
            report.sections.extend(case.report_sections())
        if report.when == "teardown":
            del item.stash[_CASE]
    elif report.failed and (rig := item.config.stash.get(_RUNNING, None)):
        # It has reached a lasting address without naming a fixture, as Django's tests do.
        with contextlib.suppress(PgherdError):
            report.sections.extend(rig.last_queries.report_sections())
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    """The suite's fixtures clean up through the pooler, so they must not meet the test's faults."""
    if case := item.stash.get(_CASE, None):
        with contextlib.suppress(PgherdError):  # `finish` tries again, and reports it
            case.end_disruptions()
    return (yield)


@pytest.fixture
def herd(_pgherd_case: Case) -> DatabaseHerd:
    """A fresh database behind a real pooler. Faults, settings and counters are this test's own."""
    with _told_plainly():
        return _pgherd_case.fresh_herd()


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


@pytest.fixture
def herd_standby(_pgherd_cluster: tuple[Standby, Failover]) -> Standby:
    """A streaming standby that has the database of `herd`, behind the same pooler. Its lag can be set."""
    return _pgherd_cluster[0]


@pytest.fixture
def herd_failover(_pgherd_cluster: tuple[Standby, Failover]) -> Failover:
    """Call it to crash the primary and promote the standby. The addresses of `herd` stay the same."""
    return _pgherd_cluster[1]


@pytest.fixture(scope="session")
def pgherd_migrations() -> None:
    """Override this to put the schema into `pgherd_template`, from which every test's database is cloned."""


@pytest.fixture(scope="session")
def pgherd_template(request: pytest.FixtureRequest, pgherd_backend: str) -> Iterator[Template]:
    """The database for `pgherd_migrations` to fill. Its `dsn()` leads straight to PostgreSQL."""
    from pgherd.testing.template import Template

    with _told_plainly(stop=request.session):
        template = Template(pgherd_backend, request.config.stash.get(_THROWAWAY, None), _cache_key(request))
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
    from pgherd.testing.kept_on_disk import new_server, starting

    with _told_plainly(stop=request.session):
        server = new_server()
        uses_cache = request.config.stash[_OPTIONS].uses_cache
        with starting(server, _cache_key(request), uses_cache=uses_cache):
            importlib.import_module("pgherd.testing.rig")
    yield server
    server.stop()


@pytest.fixture(scope="session")
def _pgherd_rig(
    request: pytest.FixtureRequest, pgherd_template: Template, pgherd_migrations: None
) -> Iterator[Rig]:
    from pgherd.testing.rig import Rig

    with _told_plainly(stop=request.session):
        rig = Rig(pgherd_template, request.config.stash[_OPTIONS])
    request.config.stash[_RUNNING] = rig
    yield rig
    del request.config.stash[_RUNNING]
    rig.close()


@pytest.fixture
def _pgherd_cluster(herd: DatabaseHerd, _pgherd_rig: Rig) -> Iterator[tuple[Standby, Failover]]:
    from pgherd.testing.standby import standby_for

    with contextlib.ExitStack() as stack:
        with _told_plainly():
            cluster = stack.enter_context(standby_for(herd, _pgherd_rig.template))
        yield cluster


@pytest.fixture(autouse=True)
def _pgherd_mode(request: pytest.FixtureRequest) -> None:
    """Begins the case before other fixtures, and also for a test whose pooler is from a wider scope."""
    if _RIG in request.fixturenames:
        request.getfixturevalue("_pgherd_case")


@pytest.fixture
def _pgherd_case(request: pytest.FixtureRequest, _pgherd_rig: Rig) -> Iterator[Case]:
    from pgherd.testing.case import Case

    item = request.node
    mode = item.callspec.params.get("_pgherd_mode") if hasattr(item, "callspec") else None
    with _told_plainly():
        case = Case(_pgherd_rig, mode, options.marked(item))
    item.stash[_CASE] = case
    yield case

    findings = case.finish()
    # A test that failed half way leaves things behind through no fault of the application.
    if not findings or item.stash.get(_HAS_FAILED, False):
        return
    details = textwrap.indent("\n".join(map(str, findings)), "  ")
    message = f"pgherd audit: this would tie up connections in production\n{details}"
    if case.audit_level == "fail":
        pytest.fail(message, pytrace=False)
    warnings.warn_explicit(message, AuditWarning, str(item.path), (item.location[1] or 0) + 1)


def _cache_key(request: pytest.FixtureRequest) -> CacheKey | None:
    """The files that the ini file names, and the text of the suite's fixtures that shape the template."""
    from pgherd.testing.cache_key import CacheKey

    config = request.config
    chosen = config.stash[_OPTIONS]
    if not chosen.cache_key or not chosen.uses_cache:
        return None
    holders = {
        *config.pluginmanager.get_plugins(),
        *(getattr(item, "module", None) for item in request.session.items),
    }
    sources = set()
    for module in filter(inspect.ismodule, holders):
        for fixture in filter(None, map(vars(module).get, ("pgherd_migrations", "pgherd_postgres"))):
            with contextlib.suppress(OSError, TypeError):
                sources.add(inspect.getsource(fixture))
    root = config.inipath.parent if config.inipath else config.rootpath
    return CacheKey(root, chosen.cache_key, tuple(sorted(sources)))


@contextlib.contextmanager
def _told_plainly(stop: pytest.Session | None = None) -> Iterator[None]:
    """Report what the user can mend with no traceback; with `stop`, once, and not again for every test."""
    try:
        yield
    except (PgherdError, pytest.UsageError) as error:
        if stop is not None:
            stop.shouldfail = "pgherd could not start"
        raise pytest.fail.Exception(f"pgherd: {error}", pytrace=False) from None
