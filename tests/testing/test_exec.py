"""`pgherd exec` from end to end. The command tells its environment, and waits while the test uses that."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx
import psycopg
import pytest

from pgherd import Herd
from tests.support.command import PGHERD, pgherd
from tests.support.processes import descendants, is_alive
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only

TELL_AND_WAIT = ["--", "sh", "-c", 'env -0; echo; read status; exit "$status"']


@contextlib.contextmanager
def executing(*arguments, cwd=None, **variables):
    command = ["env", "--default-signal", *PGHERD, "exec", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, cwd=cwd, env=os.environ | variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def environment_of(process):
    told = ""
    while not told.endswith("\0\n"):
        told += process.stdout.readline() or pytest.fail("the command did not run")
    return dict(assignment.split("=", 1) for assignment in told.split("\0")[:-1])


def rows(dsn, sql):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return connection.execute(sql).fetchall()


@pytest.fixture
def scratch():
    """For temporary files, where root's server can reach them."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "schema.sql").write_text("CREATE TABLE notes (n int)")
    setup = "echo noise; psql -Xqc 'INSERT INTO notes VALUES (1)'"
    options = ["--sql=schema.sql", "--setup", setup, "--no-shuffle", "--set=pool.size=7", *TELL_AND_WAIT]
    elsewhere = {"PGSERVICE": "none", "PGDATABASE": "none", "PGSSLMODE": "require", "DATABASE_URL": "none"}
    with executing(*options, cwd=project, PGAPPNAME="kept", **elsewhere) as process:
        yield environment_of(process)
        family = descendants(process.pid)
        assert (process.communicate("3\n")[0], process.returncode) == ("", 3)
        assert not any(map(is_alive, family))


@pytest.fixture(scope="module")
def api(environment):
    headers = {"Authorization": f"Bearer {environment['PGHERD_API_TOKEN']}"}
    base_url = f"{environment['PGHERD_API_URL']}/v1/test"
    with httpx.Client(
        base_url=base_url, headers=headers, trust_env=False, verify=False, timeout=30
    ) as client:
        yield client


@pytest.fixture
def fresh(api):
    database = api.post("/databases").raise_for_status().json()
    yield database
    api.delete(f"/databases/{database['name']}").raise_for_status()


def test_the_variables_lead_to_a_migrated_database_behind_the_pooler(environment, api):
    sql = "SELECT n, current_setting('application_name') FROM notes"
    assert subprocess.check_output(["psql", "-XAtc", sql], env=environment) == b"1|kept\n"
    assert "noise" not in "".join(environment)
    for name in ("DATABASE_URL", "PGHERD_DIRECT_URL"):
        assert rows(environment[name], "SELECT current_database()") == [(environment["PGDATABASE"],)]
    url = environment["PGHERD_API_URL"]
    pool = api.get(f"{url}/v1/config").json()["pool"]
    assert (pool["mode"], pool["shuffle"], pool["size"]) == ("transaction", False, 7)
    assert api.get(f"{url}/v1/stats").json()["accept"]["accepted"] == 2


def test_a_reset_keeps_the_address_and_its_idle_connections(api, fresh, environment):
    with psycopg.connect(fresh["url"], autocommit=True) as connection:
        for _ in range(2):
            connection.execute("INSERT INTO notes VALUES (2)")
            assert rows(environment["DATABASE_URL"], "SELECT n FROM notes") == [(1,)]
            now = api.post(f"/databases/{fresh['name']}/reset").json()
            assert connection.execute("SELECT n FROM notes").fetchall() == [(1,)]
            assert rows(now["direct_url"], "SELECT n FROM notes") == rows(now["role_url"], "TABLE notes")
    assert [each["name"] for each in api.get("/databases").json()] == [
        environment["PGDATABASE"],
        fresh["name"],
    ]


def test_a_fault_and_a_capture_keep_to_their_database(api, fresh, environment):
    scope = {"database": fresh["name"]}
    capture = api.post("/captures", json=scope).json()["id"]
    fault = api.post(
        "/faults", json={"kind": "fail", "sqlstate": "40001", "pattern": "n = 1$", **scope}
    ).json()
    assert rows(environment["DATABASE_URL"], "SELECT n FROM notes WHERE n = 1") == [(1,)]
    with pytest.raises(psycopg.errors.SerializationFailure):
        rows(fresh["url"], "SELECT n FROM notes WHERE n = 1")
    assert rows(fresh["url"], "SELECT n FROM notes WHERE n = 2") == []
    assert api.delete("/faults", params={"database": "another"}).json() == []
    assert api.get(f"/faults/{fault['id']}").json()["hits"] == 1
    assert api.delete("/faults").json() == [fault | {"hits": 1}]
    assert rows(fresh["url"], "SELECT n FROM notes WHERE n = 1") == [(1,)]

    seen = api.delete(f"/captures/{capture}").json()
    assert seen["queries"] == [f"SELECT n FROM notes WHERE n = {n}" for n in (1, 2, 1)]
    assert seen["repeats"] == [{"shape": "SELECT n FROM notes WHERE n = ?", "count": 3, "after": ""}]
    assert api.get(f"/captures/{capture}").status_code == 404


def test_faults_that_happen_once(api, fresh, environment):
    with psycopg.connect(environment["DATABASE_URL"], autocommit=True) as spared:
        doomed = psycopg.connect(fresh["url"])
        assert (
            api.post("/faults", json={"kind": "drop_clients", "database": fresh["name"]}).json()["id"] is None
        )
        with pytest.raises(psycopg.OperationalError):
            doomed.execute("SELECT 1")
        started = spared.execute("SELECT pg_postmaster_start_time()").fetchall()
        api.post("/faults", json={"kind": "restart_postgres"}).raise_for_status()
        assert spared.execute("SELECT pg_postmaster_start_time()").fetchall() > started


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/faults", {"kind": "explode"}, 422, "'fail'"),
        ("/faults", {"kind": "fail", "sqlstate": "oops"}, 422, "not the SQLSTATE"),
        ("/faults", {"kind": "stall", "match": "x"}, 422, "match: unknown"),
        ("/faults", {"kind": "stall", "pattern": "("}, 422, "regular expression"),
        ("/faults", {"kind": "exhaust_pool", "database": "x"}, 422, "database: unknown"),
        ("/faults?database=x", {"kind": "stall"}, 422, "belongs in the JSON body"),
        ("/captures", {"database": "postgres"}, 404, "no test database"),
        ("/databases/postgres/reset", None, 404, "no test database"),
    ],
)
def test_a_bad_request_names_its_flaw(api, path, body, status, words):
    reply = api.post(path, json=body)
    assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text


@pytest.mark.parametrize("path", ["/faults", "/captures"])
def test_a_body_that_is_sent_as_a_form_is_told_so(api, path):
    reply = api.post(path, content="{}", headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert (reply.status_code, reply.json()["detail"]) == (415, "Content-Type must be application/json")


def test_the_routes_need_the_token_and_exist_nowhere_else(api, postgres):
    assert api.post("/databases", headers={"Authorization": "Bearer guess"}).status_code == 401
    with Herd(backends=[postgres.url], api={"port": 0}) as herd:
        headers = {"Authorization": f"Bearer {herd.api_token}"}
        assert api.post(f"{herd.api_url}/v1/test/databases", headers=headers).status_code == 404


def test_the_manual_lists_the_routes(api, environment):
    manual = (Path(__file__).parents[2] / "docs/exec.md").read_text()
    paths = api.get(f"{environment['PGHERD_API_URL']}/openapi.json").json()["paths"]
    served = {
        (method.upper(), path.format(name="NAME", id="ID", pid="PID"))
        for path in paths
        for method in paths[path]
    }
    assert set(re.findall(r"`([A-Z]+) (/v1/test/\S+)`", manual)) == {
        each for each in served if "/test/" in each[1]
    }


def test_an_interrupted_migration_is_not_kept_and_a_kill_leaves_nothing(tmp_path, scratch):
    (tmp_path / "migration").write_text(str(tmp_path))
    # At first it waits to be interrupted, and then calls that a success.
    setup = "trap 'exit 0' INT; printf + >>runs; [ $(cat runs) != + ] || while :; do sleep 0.01; done"
    options = ["--setup", setup, "--cache-key=migration", *TELL_AND_WAIT]
    runs = tmp_path / "runs"
    runs.touch()

    with executing(*options, cwd=tmp_path, TMPDIR=str(scratch)) as process:
        wait_until(runs.read_text)
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait(), list(scratch.iterdir())) == ("", -signal.SIGINT, [])

    with contextlib.ExitStack() as stack:
        both = [stack.enter_context(executing(*options, cwd=tmp_path, TMPDIR=str(scratch))) for _ in range(2)]
        assert len({environment_of(process)["PGPASSWORD"] for process in both}) == 2
        family = [pid for process in both for pid in descendants(process.pid)]
        assert (runs.read_text(), len(list(scratch.iterdir()))) == ("++", 2)
    wait_until(lambda: not list(scratch.iterdir()) and not any(map(is_alive, family)))


def test_a_kill_leaves_nothing_on_an_existing_server(postgres):
    backend = f"--backend=postgresql://postgres@{postgres.host}:{postgres.port}"
    with executing(backend, "--mode=Session", *TELL_AND_WAIT, PGPASSWORD=postgres.password) as process:
        prefix = environment_of(process)["PGDATABASE"].removesuffix("1")
        names = "SELECT FROM pg_database WHERE datname ~ $1 UNION ALL SELECT FROM pg_roles WHERE rolname ~ $1"
        assert len(postgres.sql(names, prefix)) == 3
    wait_until(lambda: not postgres.sql(names, prefix))


def test_a_failed_set_up_stops_the_run():
    done = pgherd("exec", "--setup", "echo broken; exit 5", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "broken\npgherd: --setup failed with status 5, so the command was not run\n"
