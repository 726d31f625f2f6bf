"""What a test or a module does to the pooler ends with it. The order of these tests matters."""

import psycopg
import pytest


def value(dsn, sql="SELECT current_database()"):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return connection.execute(sql).fetchone()[0]


@pytest.fixture
def cleans_up(herd):
    yield
    value(herd.dsn())


@pytest.mark.pgherd(pool={"wait_timeout": "5s"})
def test_fixtures_are_torn_down_without_the_faults(herd, cleans_up):
    herd.faults.fail("40001")
    herd.pause()


@pytest.mark.pgherd(api={"port": 0})
def test_with_a_pooler_of_its_own_and_the_shared_one(herd, session_herd):
    assert herd.port != session_herd.port
    assert value(session_herd.dsn()) == herd.database
    assert session_herd.stats().queries == 1
    session_herd.configure(pool={"size": 3})
    session_herd.faults.refuse_connections()


def test_the_shared_one_is_as_before(session_herd):
    assert value(session_herd.dsn()) == session_herd.database
    assert session_herd.settings.pool.size == 20


@pytest.fixture(scope="module")
def small_pool(module_herd):
    module_herd.configure(pool={"size": 2})
    yield
    module_herd.faults.refuse_connections()


@pytest.mark.parametrize("again", [False, True])
def test_a_module_keeps_its_settings(small_pool, herd, again):
    assert herd.settings.pool.size == 2


@pytest.mark.pgherd(pool={"wait_timeout": "5s"})
def test_a_marker_adds_to_the_settings_of_its_module(small_pool, herd, session_herd):
    assert (herd.settings.pool.size, herd.settings.pool.wait_timeout) == (2, 5)


@pytest.fixture(scope="session")
def impatient(session_herd):
    session_herd.configure(pool={"query_timeout": "1h"})


def test_the_session_configures_after_the_module(small_pool, impatient, herd):
    assert (herd.settings.pool.size, herd.settings.pool.query_timeout) == (2, 3600)
