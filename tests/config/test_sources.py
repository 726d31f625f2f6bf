"""Reading settings from a file, the environment and flags, and what is said when they are wrong."""

import os
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from pgherd.cli import main
from pgherd.config import Settings, Sources, validate
from pgherd.config.base import Section
from pgherd.errors import SettingsError
from tests.support.command import pgherd

pytestmark = pytest.mark.python_only

ROOT = Path(__file__).parents[2]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "pgherd.toml"


def complaint(sources):
    with pytest.raises(SettingsError) as failure:
        sources.load()
    return str(failure.value)


def test_defaults():
    settings = Settings()
    assert (settings.listen.port, settings.listen.backlog, settings.listen.max_clients) == (6432, 4096, 10000)
    assert (settings.pool.mode, settings.pool.size, settings.pool.max_pinned) == ("session", 20, 15)
    assert settings.pool.wait_timeout == 120
    assert settings.workers.max == min(len(os.sched_getaffinity(0)), 8)
    assert settings.auth.method == "scram-sha-256"


def test_flags_win_over_the_environment_and_that_over_the_file(file):
    file.write_text('backends = ["postgresql://file"]\n[pool]\nsize = 1\nmin_size = 1\nmode = "statement"')
    environment = {
        "PGHERD_POOL__SIZE": "2",
        "PGHERD_POOL__MIN_SIZE": "2",
        "PGHERD_BACKENDS": "postgresql://env",
    }
    settings = Sources(file, environment, ["postgresql://flag"], ["pool.size=3"]).load()
    assert (settings.pool.size, settings.pool.min_size, settings.pool.mode) == (3, 2, "statement")
    assert [backend.host for backend in settings.all_backends()] == ["flag"]


def test_variables_that_kubernetes_injects_are_not_settings():
    injected = {
        "PGHERD_PORT": "tcp://10.0.0.1:6432",
        "PGHERD_SERVICE_HOST": "x",
        "PGHERD_API_PORT": "1",
        "A__B": "",
    }
    assert Sources(environment=injected).load() == Settings()


def test_backends_variable_holds_several_urls_with_several_hosts():
    settings = Sources(environment={"PGHERD_BACKENDS": "postgresql://a:1,b:2, postgres://c:3"}).load()
    assert [backend.name for backend in settings.all_backends()] == ["a:1", "b:2", "c:3"]


@pytest.mark.parametrize("password", ["12345", "true", "[1]", '"quoted"', " a=b ", "{x"])
def test_secret_in_a_flag_is_taken_as_typed(password):
    sources = Sources(assignments=[f'users."a.b".password={password}'])
    assert sources.load().users["a.b"].password.get_secret_value() == password
    assert sources.has_secret_in_flags()


@pytest.mark.parametrize(
    ("url", "is_secret"),
    [("postgresql://u:p@h", True), ("postgresql://h?password=p", True), ("postgresql://u@h:5432", False)],
)
def test_password_in_a_url_flag_is_noticed(url, is_secret):
    assert Sources(backends=[url]).has_secret_in_flags() == is_secret


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("wait_timeout=200ms", 0.2),
        ("wait_timeout=5 MIN", 300),
        ("wait_timeout=1.5", 1.5),
        ("wait_timeout=0", 0),
        ("client_statement_bytes=2kB", 2048),
        ("mode= Transaction ", "transaction"),
        ('mode="statement"', "statement"),
        ("shuffle=on", True),
        ("track_settings=App.Tenant, role", ("app.tenant", "role")),
        ('track_settings=["a.b"]', ("a.b",)),
        ("track_settings=", ()),
    ],
)
def test_values_as_people_type_them(assignment, value):
    name = assignment.partition("=")[0]
    settings = Sources(assignments=[f"pool.{assignment}", f"users.u.pool.{assignment}"]).load()
    assert getattr(settings.pool, name) == value
    assert getattr(settings.users["u"].pool, name) == value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pool.sise = 1", "pool.sise: unknown setting; did you mean pool.size?"),
        ("[pol]\nsize = 1", "pol: unknown setting; did you mean pool?"),
        ("[Pool]\nsize = 1", "Pool: unknown setting; did you mean pool?"),
        ("pool.wait-timeout = 1", "did you mean pool.wait_timeout?"),
        ("listen_port = 1", "did you mean listen.port?"),
        ("workers.backlog = 1", "did you mean listen.backlog?"),
        ("[pool]\nbackends = []", "did you mean backends?"),
        ("users.app.pasword = 'x'", "did you mean users.app.password?"),
        ("pool.zzz = 1", "pool has mode, size,"),
        ("pool.mode = 'x'", "pool.mode: must be 'session', 'transaction' or 'statement', not 'x'"),
        ("pool.size = 0", "pool.size: must be at least 1, not 0"),
        ("users.u.pool.size = 0", "users.u.pool.size: must be at least 1, not 0"),
        ("pool.size = true", "pool.size: must be a number, not true or false"),
        ("pool.size = 1.5", "pool.size: must be a whole number"),
        ("pool.wait_timeout = -1", "pool.wait_timeout: must be seconds, or a number with"),
        ("pool.wait_timeout = nan", "pool.wait_timeout: must be seconds"),
        ("pool.wait_timeout = '1,5s'", "pool.wait_timeout: must be seconds"),
        ("pool.track_settings = ['a;b']", "is not the name of a PostgreSQL setting"),
        ("pool = 3", "pool: must be a table"),
        ("workers = {min = 3, max = 2}", "workers.min: must be at most workers.max, which is 2"),
        ("backends = []", "backends: must have at least one URL"),
        ("backends = ['mysql://x']", "backends[0]: must be a URL such as"),
        ("[databases.pgbouncer]", "databases.pgbouncer: is reserved"),
        (f"[users.{'u' * 64}]", "a name must have 1 to 63 bytes"),
        ('users.u.password = "a\\u0000b"', "without NUL characters"),
        ("pool.mode = session", "line 1, column 13); a text needs quotes"),
        ("pool.mode = \u201csession\u201d", "curly quotes"),
        ("pool.size\u00a0= 1", "no-break space"),
    ],
)
def test_problem_names_the_file_the_key_and_the_remedy(file, text, expected):
    file.write_text(text)
    message = complaint(Sources(file))
    assert message.startswith(f"{file}: ")
    assert expected in message


def test_each_problem_names_the_source_that_gave_it(file):
    file.write_text("pool.size = 5\npool.mode = 'x'")
    sources = Sources(file, {"PGHERD_POOL__SIZE": "many"}, ["nonsense"], ["workers.max=0"])
    origins = [line.split(": ")[:2] for line in complaint(sources).splitlines()]
    assert origins == [
        ["--backend", "backends[0]"],
        [str(file), "pool.mode"],
        ["PGHERD_POOL__SIZE", "pool.size"],
        ["--set", "workers.max"],
    ]


@pytest.mark.parametrize(
    "text",
    [
        "users.u.pasword = 'hunter2'",
        "users.u.password = ['hunter2']",
        "users.u = 'hunter2'",
        "users.u.password = hunter2",
        "backends = ['postgresql://u:hunter2/x@h']",
        "backends = ['postgresql://u:hunter2@h?sslmod=x']",
        "backends = ['postgresql://h?password=a&hunter2']",
        "backends = ['postgresql://u:hunter2%@h']",
    ],
)
def test_complaint_never_quotes_a_secret(file, text):
    file.write_text(text)
    assert "hunter2" not in complaint(Sources(file))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_file_as_editors_save_it(file, encoding, newline):
    file.write_bytes(newline.join(["[users.'zo\u00eb']  ", "\tmax_clients = 3", ""]).encode(encoding))
    assert Sources(file).load().users["zo\u00eb"].max_clients == 3


def test_unreadable_files_are_explained(file):
    assert complaint(Sources(file)) == f"{file}: cannot be read: No such file or directory"
    file.write_bytes(b"\n# caf\xe9")
    assert "line 2 is not UTF-8" in complaint(Sources(file))


def test_relative_path_starts_from_the_file(file):
    file.write_text("users.a.server_password_file = 'secret'\nusers.b.server_password_file = '/secret'")
    users = Sources(file).load().users
    assert [str(user.server_password_file) for user in users.values()] == [f"{file.parent}/secret", "/secret"]


def test_user_overrides_database_overrides_general():
    settings = validate(
        {
            "pool": {"size": 40, "mode": "transaction", "min_size": 1},
            "databases": {"d": {"pool": {"size": 8, "min_size": 2}}},
            "users": {"u": {"pool": {"size": 1}}},
        }
    )
    rules = [settings.pool_rules(*names) for names in [("x", "x"), ("d", "x"), ("d", "u")]]
    assert [(each.size, each.min_size, each.max_pinned) for each in rules] == [
        (40, 1, 30),
        (8, 2, 6),
        (1, 2, 1),
    ]
    assert {each.mode for each in rules} == {"transaction"}


def test_check_prints_the_effective_settings_masked(file):
    file.write_text(
        "backends = ['postgresql://u:hunter2@h']\nusers.u.password = 'hunter2'\n"
        "api.token = 'hunter2-hunter2-hunter2'"
    )
    done = pgherd("check", file, "--set", "pool.size=4", env={"PGHERD_POOL__MODE": "transaction"})
    assert done.returncode == 0, done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    printed = tomllib.loads(done.stdout)
    assert printed["backends"] == ["postgresql://u:**********@h"]
    assert [printed["pool"][name] for name in ("size", "mode", "max_pinned")] == [4, "transaction", 3]


def test_dump_reads_back_as_the_same_settings():
    settings = Sources(ROOT / "examples/pgherd.toml").load()
    assert validate(settings.dump(reveal=True)).dump() == settings.dump()
    assert settings.pool_rules("reports", "migrations").query_timeout == 600


@pytest.mark.parametrize("command", ["check", "run"])
def test_bad_settings_are_one_line_and_status_2(command):
    done = pgherd(command, "--set", "pool.sise=1")
    assert done.returncode == 2
    assert done.stderr == "pgherd: --set: pool.sise: unknown setting; did you mean pool.size?\n"


def test_every_setting_has_a_description():
    sections = [Section]
    for section in sections:
        sections += section.__subclasses__()
        assert [name for name, field in section.model_fields.items() if not field.description] == []
    assert len(sections) > 10


@pytest.mark.parametrize("text", ["pool.size = " + "9" * 5000, "a." * 1500 + "a = 1"], ids=["long", "deep"])
def test_outsize_toml_is_a_settings_error(file, text):
    file.write_text(text)
    assert complaint(Sources(file)).startswith(f"{file}: ")
    assert "pool.size" in complaint(Sources(assignments=[f"pool.size=[{'9' * 5000}]"]))


def test_url_in_place_of_the_file_is_not_quoted():
    done = CliRunner().invoke(main, ["check", "postgresql://u:hunter2@127.0.0.1/app"])
    assert done.exit_code == 2 and "--backend" in done.output and "hunter2" not in done.output


@pytest.mark.parametrize(
    "key", ["api.token_file", "api.read_token_file", "api.cert_file", "accept.plugins.x"]
)
def test_check_reads_every_file_that_run_would(tmp_path, key):
    done = CliRunner().invoke(main, ["check", f"--set={key}={tmp_path / 'missing'}"])
    assert done.exit_code == 2 and done.output.startswith(f"pgherd: {key}: ")
