"""Server passwords that a command prints."""

import os
import pwd

import pytest

from tests.support.command import pgherd, running_pgherd
from tests.support.logins import PASSWORD, attempt, scram_secret
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("pgherd.auth.password_command.PAUSE_SECONDS", 0.05)


@pytest.fixture
def user(make_role):
    """Its clients' password is not the server's."""
    return make_role(secret=scram_secret("first token"))


@pytest.fixture
def use(pooler, user):
    def configure(command, **auth):
        pooler.configure(users={user: {"password": PASSWORD, "server_password_command": command}}, auth=auth)

    return configure


def test_it_is_run_again_when_the_server_refuses(pooler, admin, use, user, write, caplog):
    use(f"cat {write('token', 'first token')}")
    assert attempt(pooler, user) == user
    admin.execute(f"ALTER ROLE {user} PASSWORD '{scram_secret('second token')}'")
    write("token", "second token")
    pooler.reconnect()
    assert attempt(pooler, user) == user
    assert "token" not in caplog.text.replace("/token", "")


def test_it_is_renewed_with_no_login_waiting(pooler, use, user, tmp_path):
    runs = tmp_path / "runs"
    use(f"echo >>{runs}; echo first token", server_password_ttl=2)
    assert attempt(pooler, user) == user
    so_far = len(runs.read_text())
    wait_until(lambda: len(runs.read_text()) > so_far)


def test_a_password_serves_many_logins(pooler, use, user, tmp_path):
    use(f"echo >>{tmp_path}/runs; echo first token")
    for _ in range(3):
        pooler.reconnect()
        assert attempt(pooler, user) == user
    assert (tmp_path / "runs").read_text() == "\n"


def test_one_command_serves_all_users_and_their_names_stay_text(pooler, server, make_role):
    name = "$(exit 1); 'a b'"
    make_role(name=name, secret=scram_secret(f"{name} 127.0.0.1 {server.port}"))
    command = f'[ "$PGUSER" = {server.user} ] || echo "$PGUSER $PGHOST $PGPORT"'
    pooler.configure(users={name: {"password": PASSWORD}}, auth={"server_password_command": command})
    assert attempt(pooler, name) == name


def test_its_text_is_not_in_the_process_list(pooler, use, user, tmp_path):
    use(f"KEY=hush; cat /proc/$$/cmdline >{tmp_path}/seen; env >>{tmp_path}/seen; echo first token")
    assert attempt(pooler, user) == user
    seen = (tmp_path / "seen").read_bytes()
    assert seen.startswith(b"/bin/sh") and b"KEY=hush" not in seen


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("echo first token; echo first token is stale >&2; exit 3", "exit status 3: '... is stale'"),
        ("echo first token; echo more", "must print one line"),
        ("head -c 100000 /dev/zero | tr '\\0' x", "fewer than 16384 bytes"),
        ("no-such-program", "exit status 127"),
    ],
)
def test_a_failure_is_logged_without_the_password(pooler, use, user, caplog, command, complaint):
    use(command)
    assert "password authentication failed" in attempt(pooler, user)
    wait_until(lambda: complaint in caplog.text)
    assert "first token" not in caplog.text


def test_a_command_that_hangs_is_killed(pooler, use, user, role, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("pgherd.auth.password_command.COMMAND_TIMEOUT_SECONDS", 0.3)
    use(f"ln -s /proc/$$ {tmp_path}/process; sleep 60")
    assert attempt(pooler, user) != user
    wait_until(lambda: "was killed" in caplog.text and not os.path.exists(tmp_path / "process"))
    assert attempt(pooler, role) == role


@pytest.mark.python_only
def test_checks_use_it_and_it_never_runs_as_root(server, make_role):
    account = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    user = make_role(secret=scram_secret(f"{account.pw_uid} {account.pw_dir}"))
    url = f"postgresql://{user}@127.0.0.1:{server.port}/postgres?sslmode=disable"
    command = {"PGHERD_AUTH__SERVER_PASSWORD_COMMAND": 'echo "$(id -u) $HOME"'}
    command["HOME"] = "/" if os.getuid() == 0 else account.pw_dir
    with running_pgherd("--backend", url, "--user", account.pw_name, env=command) as pooler:
        assert [node["state"] for node in pooler.get("/v1/backends")] == ["up"]
    assert f'failed for user "{user}"' not in server.log()

    command = {"PGHERD_AUTH__SERVER_PASSWORD_COMMAND": f"echo '{account.pw_uid} {account.pw_dir}'"}
    checked = pgherd("check", "--connect", "--backend", url, env=command)
    assert "up, primary" in checked.stderr and "echo" not in checked.stdout
