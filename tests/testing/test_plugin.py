"""The plugin as its users meet it, through pytester."""

import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def assert_only_the_flawed_fail(outcomes, expected):
    """`expected` has, for each case, a pattern for the failure of its flawed application."""
    for case, pattern in expected.items():
        assert outcomes.pop(case.format("Sound")) == "passed"
        assert re.search(pattern, outcomes.pop(case.format("Flawed")), re.DOTALL), case


def test_each_fault_tells_a_flawed_application_from_a_sound_one(run_pytest):
    outcomes = run_pytest(suites=["faults"], backend=False)
    assert_only_the_flawed_fail(
        outcomes,
        {
            "test_blow[{}-drop_servers]": "ConnectionFailure|OperationalError",
            "test_blow[{}-drop_clients]": "AdminShutdown|OperationalError",
            "test_blow[{}-restart_postgres]": "AdminShutdown|OperationalError",
            "test_blow[{}-kill_worker]": "OperationalError",
            "test_fail[{}]": "SerializationFailure",
            "test_lose_commit_reply[{}]": "paid twice",
            "test_health[{}-exhaust_pool]": "wait_timeout",
            "test_health[{}-refuse_connections]": "OperationalError.*FATAL",
            "test_slow[{}-stall]": "it hangs",
            "test_slow[{}-add_latency]": "it hangs",
            "test_shuffle[{}-None]": "another server connection",
        },
    )
    outcomes.assert_all_passed(2)  # without shuffle, the flaw stays hidden


def test_a_standby_lags_and_takes_over(run_pytest):
    run_pytest(suites=["standby"], backend=False).assert_all_passed(4)


def test_the_audit_names_each_flaw_and_its_statement(run_pytest):
    outcomes = run_pytest("--pgherd-audit=fail", suites=["audit"])
    end = r"\n +cost: .*1 of the pool's 20 server connections.*\n +remedy: "
    assert_only_the_flawed_fail(
        outcomes,
        {
            "test_state[setting-{}]": rf"\[setting\] the setting work_mem [\w ]+: SET work_mem = '9MB'{end}",
            "test_state[custom-{}]": r"\[setting\] the setting app.who [\w ]+: SELECT set_config",
            "test_state[function-{}]": r"\[setting\] the setting app.tenant [\w ]+: SELECT become",
            "test_state[listen-{}]": rf"\[listen\] [\w ]+: LISTEN news{end}",
            "test_state[temporary-{}]": r"\[temporary\] [\w ]+: CREATE TEMP TABLE",
            "test_state[advisory_lock-{}]": r"\[advisory_lock\] [\w ]+: SELECT pg_advisory_lock",
            "test_state[lock_in_function-{}]": rf"\[advisory_lock\] [\w ]+: SELECT take_turn\(\){end}",
            "test_state[held_cursor-{}]": r"\[held_cursor\] [\w ]+: DECLARE c",
            "test_state[sql_prepare-{}]": r"\[sql_prepare\] [\w ]+: PREPARE p",
            "test_state[unknown-{}]": r"\[unknown\] [\w ]+: SELECT set_config",
            "test_leak[{}]": r"\[leaked_connection\] .*: SELECT 'last words'",
            "test_open_transaction[{}]": r"\[open_transaction\] [\w ]+: SELECT 'unfinished'",
        },
    )
    outcomes.assert_all_passed(2)
    outcomes.result.stdout.fnmatch_lines(["*test_audit.py:*: AuditWarning: *", "*: LISTEN warned"])


def test_tests_are_kept_apart_and_nothing_stays_on_the_server(run_pytest, pytester, postgres, database):
    def is_left(prefix):
        names = postgres.sql("SELECT datname FROM pg_database UNION SELECT rolname FROM pg_roles")
        return [name for (name,) in names if name.startswith(prefix)]

    pytester.makeini("[pytest]\npgherd_set =\n  pool.size = 8\n  pool.wait_timeout = 7s")
    pytester.makeconftest("""
        import pytest

        @pytest.fixture(autouse=True)
        def tell(pgherd_template):
            print("template:", pgherd_template.database)
    """)
    outcomes = run_pytest("--pgherd-set=pool.size=9", suites=["fixtures"])

    assert "DivisionByZero" in outcomes.pop("test_that_fails")
    outcomes.result.stdout.fnmatch_lines(
        [
            "*- pgherd last queries -*",
            "[[]connection 1] SELECT 1 / 0",
            "*- pgherd log -*",
            "*worker * was killed by signal 9*",
            "*- pgherd counters -*",
            "queries=1 *errors=1 *",
        ]
    )
    assert "DivisionByZero" in outcomes.pop("test_that_fails_and_names_no_fixture")
    assert "-\n[connection 1] SELECT 2 / 0\n" in outcomes.output
    assert "did you mean pool.size?" in outcomes.pop("test_misspelt")
    assert "only a throwaway PostgreSQL" in outcomes.pop("test_somebody_elses_server_is_not_restarted")
    assert "only a throwaway PostgreSQL" in outcomes.pop("test_nor_given_a_standby")
    outcomes.assert_all_passed(7)
    assert not is_left(re.search(r"template: (\w+)template", outcomes.output)[1])
    assert is_left(database)


def test_nothing_outlives_its_test_or_module(run_pytest, pytester):
    pytester.makepyfile(
        test_next_module="""
        import psycopg

        def test_next_module(herd):
            psycopg.connect(herd.dsn()).close()
            assert (herd.settings.pool.size, herd.settings.pool.query_timeout) == (20, 3600)
        """
    )
    run_pytest(suites=["leftovers"]).assert_all_passed(8)


@pytest.mark.python_only
def test_modes_with_xdist_asyncio_and_anyio_on_a_plain_login(run_pytest, pytester, postgres, database):
    postgres.sql(f"CREATE ROLE {database} LOGIN CREATEDB IN ROLE trust_logins")
    backend = f"--pgherd-backend=postgresql://{database}@{postgres.host}:{postgres.port}"
    pytester.makeini("[pytest]\nasyncio_default_fixture_loop_scope = function")
    pytester.makepyfile("""
        import asyncpg, pytest

        async def check(herd, request):
            pool = herd.settings.pool
            assert pool.mode in request.node.name and pool.shuffle == (pool.mode == "transaction")
            connection = await asyncpg.connect(herd.dsn())
            await connection.execute("CREATE TABLE only_once ()")
            await connection.close()

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @pytest.mark.asyncio
        async def test_asyncio(herd, request):
            await check(herd, request)

        @pytest.mark.anyio
        async def test_anyio(herd, request):
            await check(herd, request)

        @pytest.mark.pgherd(pool={"mode": "statement"})
        def test_marked(herd):
            assert herd.settings.pool.mode == "statement"

        def test_unrelated():
            pass
    """)
    outcomes = run_pytest(
        "-pxdist", "-pasyncio", "-panyio", "-n2", "--pgherd-mode=Session, transaction", backend
    )
    modes = [
        f"test_{library}[{mode}]" for library in ("asyncio", "anyio") for mode in ("session", "transaction")
    ]
    assert outcomes == dict.fromkeys([*modes, "test_marked", "test_unrelated"], "passed")


@pytest.mark.python_only
def test_a_flag_wins_over_the_ini_files_mode(run_pytest, pytester):
    pytester.makeini("[pytest]\npgherd_mode = transaction, statement")
    pytester.makepyfile("def test_it(herd): assert herd.settings.pool.mode == 'session'")
    run_pytest("--pgherd-set=pool.mode=session").assert_all_passed(1)


@pytest.mark.python_only
def test_a_suite_that_does_not_use_it_loads_none_of_the_pooler(run_pytest, pytester):
    pytester.makepyfile("""
        import sys, pytest

        @pytest.fixture
        def herd():
            return "of goats"

        def test_it(herd):
            assert "pgherd.testing.plugin" in sys.modules
            assert not {"pgherd._native", "asyncpg", "pydantic", "uvloop", "fastapi"} & set(sys.modules)
    """)
    run_pytest(backend=False, apart=True).assert_all_passed(1)


@pytest.mark.python_only
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Correct PGHERD_POSTGRES_BIN"),
        (["--pgherd-postgres-version=17.2"], "must be a major one"),
        (["-opgherd_cache_key=migratoins"], "migratoins names no file"),
        (["--pgherd-backend=mysql://localhost"], "must be a URL such as postgresql://"),
        (["--pgherd-mode=transactional"], "must be one of session, transaction, statement"),
    ],
)
def test_what_stops_every_test_is_told_once(run_pytest, pytester, monkeypatch, flags, message):
    monkeypatch.setenv("PGHERD_POSTGRES_BIN", str(pytester.path))
    pytester.makepyfile("def test_one(herd): pass\ndef test_two(herd): pass")
    outcomes = run_pytest(*flags, "-rN", backend=False)
    assert outcomes.result.ret != 0
    assert outcomes.output.count(message) == 1
    assert "Traceback" not in outcomes.output


@pytest.mark.python_only
@pytest.mark.parametrize(
    ("example", "plugins", "count"),
    [
        ("fastapi_asyncpg", ["-pasyncio"], 4),
        ("sqlalchemy_alembic", [], 4),
        ("django_app", ["-ppytest_django.plugin"], 4),
    ],
)
def test_example(run_pytest, example, plugins, count):
    run_pytest(*plugins, EXAMPLES / example, apart=True).assert_all_passed(count)
