"""The commands that talk to a running pooler. None is told where it is."""

import json

import pytest
from click.testing import CliRunner

from pgherd.api.discovery import Announcement, Endpoint
from pgherd.cli import main
from tests.support.command import TOKEN, pgherd, running_pgherd
from tests.support.processes import free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only


def run(*arguments, status=0, **options):
    result = CliRunner().invoke(
        main, list(map(str, arguments)), prog_name="pgherd", catch_exceptions=False, **options
    )
    assert result.exit_code == status, result.output
    return result.output


def test_status_finds_the_pooler_by_itself(pooler, postgres, connect):
    connect().execute("SELECT 1")
    done = pgherd("status")
    assert done.returncode == 0 and f"pid {pooler.process.pid}" in done.stdout
    assert f"{postgres.user}@postgres" in done.stdout and "primary" in done.stdout

    status = json.loads(run("status", "--json"))
    assert (status["clients"]["total"], status["workers"]["total"], status["backends"][0]["state"]) == (
        1,
        2,
        "up",
    )
    assert run("console") == f"{pooler.url}/#token={TOKEN}\n"


def test_top_shows_each_intervals_growth(pooler, connect):
    connect().execute("SELECT 1")
    assert "0/s transactions" in run("top", "-n", 1, "--interval", 0.05)
    lines = run("top", "-n", 2, "--interval", 0.05, "--json").splitlines()
    assert [json.loads(line)["stats"]["transactions"] for line in lines] == [0, 0]


def test_set_then_reload(pooler):
    assert "pool.size: 4 -> 7" in run("set", "pool.size=7", "--dry-run")
    assert "did you mean pool.size" in run("set", "pool.size=7", "pool.sise=7", status=2)
    assert pooler.get("/v1/config")["pool"]["size"] == 4

    run("set", "pool.size=7", "pool.track_settings=app.a,app.b", "--unset", "pool.mode")
    settings = pooler.get("/v1/config")["pool"]
    assert (settings["size"], settings["track_settings"], settings["mode"]) == (
        7,
        ["app.a", "app.b"],
        "session",
    )
    assert "pool.size: 7 -> 4" in run("reload")


def test_set_takes_a_secret_from_standard_input_and_saves_it(pooler, postgres):
    postgres.sql("CREATE ROLE hushed LOGIN PASSWORD 'hush-hush'")
    assert "hush-hush" not in run("set", "users.hushed.password=-", "--persist", input="hush-hush\r\n")
    assert 'password = "hush-hush"' in pooler.file.read_text()


def test_set_keeps_a_urls_password_off_the_command_line(pooler, postgres):
    assert "process list" in run("set", f"backends={postgres.url}")
    assert run("set", f"backends={pooler.get('/v1/config')['backends'][0]}") == "No setting differs.\n"
    assert run("set", "backends=-", input=f"{postgres.url}\n") == "No setting differs.\n"


def test_arguments_that_json_or_a_url_cannot_hold_are_explained(pooler):
    assert "pool.size" in run("set", "pool.size=[2026-01-01]", status=2)
    assert "valid Unicode" in run("set", "pool.mode=\udcff", status=2)
    assert "not valid UTF-8" in run("pause", "\udcff", status=1)


def test_pause_and_resume(pooler):
    run("pause", "reports")
    assert "paused   reports" in run("status")
    assert json.loads(run("resume", "--json")) == {"paused": []}


def test_clients_are_listed_harmlessly_and_disconnected_by_choice(pooler, connect):
    connect(application_name="[bold]kept\x1b[2J")
    connect(application_name="doomed")
    listing = run("clients")
    assert "[bold]kept" in listing and "\x1b" not in listing

    assert "say which clients" in run("clients", "disconnect", status=2)
    assert "there is no client 5" in run("clients", "cancel", 5, status=1)
    assert run("clients", "disconnect", "--application", "doomed") == "Disconnected 1 client.\n"
    wait_until(lambda: len(json.loads(run("clients", "--json"))) == 1)


def test_with_several_poolers_it_asks_which(pooler):
    other = Announcement(Endpoint(f"http://127.0.0.1:{free_port()}", "token", 1))
    try:
        assert f"--api {pooler.url}" in run("status", status=1)
        assert "up" in run("status", "--api", pooler.api_port)
    finally:
        other.withdraw()


def test_a_pooler_of_another_user_needs_address_and_token(pooler, tmp_path):
    elsewhere = {"PGHERD_RUNTIME_DIR": str(tmp_path)}
    assert "found no pgherd" in run("status", status=1, env=elsewhere)
    assert "no token is known" in run("status", "--api", pooler.url, status=1, env=elsewhere)
    reader = elsewhere | {"PGHERD_API_URL": pooler.url, "PGHERD_API_TOKEN": "a-read-only-token"}
    run("status", env=reader)
    assert "read-only" in run("pause", status=1, env=reader)
    assert "no answer" in run("status", "--api", free_port(), status=1, env=reader)


@pytest.mark.parametrize(
    ("words", "expected"),
    [("set pool.mo", "pool.mode="), ("set pool.mode=t", "pool.mode=transaction"), ("pause post", "postgres")],
)
def test_completion(pooler, connect, words, expected):
    connect()
    environment = {"_PGHERD_COMPLETE": "bash_complete", "COMP_WORDS": f"pgherd {words}", "COMP_CWORD": "2"}
    assert run(env=environment) == f"plain,{expected}\n"


def test_check_can_try_the_backends(postgres):
    assert "up, primary, PostgreSQL" in run("check", "--connect", "--backend", postgres.url)
    wrong = postgres.url.replace(postgres.password, "wrong")
    assert "password authentication failed" in run("check", "--connect", "--backend", wrong, status=1)


def test_terms_of_a_url_that_do_not_count_are_told(postgres):
    url, other = postgres.url, f"{postgres.url}?options=-S100"
    settings = {"databases.pay.backends": other, "databases.same.backends": url}
    checked = pgherd("check", "--backend", url, f"--set=databases.pay.backends={other}")
    assert checked.returncode == 0 and "one URL's options cannot apply" in checked.stderr
    with running_pgherd("--backend", url, settings=settings) as running:
        assert "one URL's options cannot apply" in running.log()
        assert "url_overruled" in {finding["code"] for finding in running.get("/v1/advice")}
