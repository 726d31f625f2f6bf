"""Every code block of the manual is run. `reader.py` says how, for each language."""

import json
import re
from pathlib import Path

import pytest

from pgherd.errors import SettingsError
from tests.docs import not_run
from tests.docs.pages import BLOCKS, ROOT, Block
from tests.docs.reader import Reader, is_for_pytest
from tests.docs.stand_ins import APP_PASSWORD
from tests.docs.terminal import commands_of
from tests.support.command import running_pgherd
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only

# Samples of output, each of which has a test of its own below.
REFUSAL = ("api.md#routes", "json")
LOG = ("monitoring.md#the-log", "text")
AUDIT = ("testing.md#the-audit", "text")

RUN = [block for block in BLOCKS if block.place not in not_run.BLOCKS]
FOLLOWED = [
    block
    for block in RUN
    if (block.place, block.language) not in (REFUSAL, LOG, AUDIT) and not is_for_pytest(block)
]


def sample(place_and_language):
    (block,) = (block for block in BLOCKS if (block.place, block.language) == place_and_language)
    return block.text


@pytest.fixture(scope="module")
def server(postgres):
    """The shared PostgreSQL, with the user and the databases that the manual speaks of."""
    postgres.sql(f"CREATE ROLE app LOGIN PASSWORD '{APP_PASSWORD}'")
    postgres.sql("CREATE DATABASE app OWNER app")
    postgres.sql("CREATE DATABASE shop")
    yield postgres
    for database in ("app", "shop"):
        postgres.sql(f"DROP DATABASE {database} WITH (FORCE)")
    postgres.sql("DROP ROLE app")


@pytest.fixture(scope="module")
def pooler(server, tmp_path_factory):
    """The one that is running, for blocks that start none. Commands find it, and no other test's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGHERD_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
        with running_pgherd(env={"PGHERD_BACKENDS": server.url}) as running:
            yield running


@pytest.fixture
def reader(tmp_path, server, pooler, monkeypatch):
    yield Reader(tmp_path, server, pooler, monkeypatch)
    pooler.api.post("/v1/reload").raise_for_status()


@pytest.mark.parametrize("block", FOLLOWED, ids=lambda block: f"{block.place}:{block.language}")
def test_block(reader, block):
    reader.follow(block)


def test_the_pytest_snippets_pass_and_the_audit_reads_as_shown(reader):
    """As one suite, since pytest is slow to start."""
    conftest = Path(__file__).with_name("application.py").read_text()
    files = {"test_audit.py": "def test_audit(shop):\n    shop.take_turn(7)\n"}
    for number, block in enumerate(filter(is_for_pytest, RUN)):
        text = reader.stand_ins().in_python(block.text)
        if "def test_" in text:
            name = re.sub(r"\W", "_", block.place)
            files[f"test_{name}_{number}.py"] = text
        else:
            conftest += f"\n\n{text}"
    for name, text in files.items():
        (reader.directory / name).write_text(text)
    (reader.directory / "conftest.py").write_text(conftest)

    with reader.terminal(reader.stand_ins()) as terminal:
        status, output = terminal.run("pytest -q --strict-markers")
    assert status == 0, output
    assert f"{''.join(files.values()).count('def test_')} passed" in output
    for line in sample(AUDIT).splitlines():
        assert line.strip() in output


def test_the_recipes_are_quoted_from_the_examples():
    examples = [
        path.read_text() for name in ("conftest.py", "pytest.ini") for path in ROOT.glob(f"examples/*/{name}")
    ]
    for block in BLOCKS:
        if not_run.BLOCKS.get(block.place) == not_run.QUOTED:
            assert any(block.text in example for example in examples), block.text


def test_a_refusal_reads_as_shown(pooler):
    assert pooler.api.patch("/v1/config", json={"pool": {"size": 0}}).json() == json.loads(sample(REFUSAL))


def test_the_log_reads_as_shown(reader, pooler):
    def without_time_and_pid(text):
        return re.sub(r'\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z|(?<="pid": )\d+', "", text).splitlines()

    for form, line in zip(("text", "json"), without_time_and_pid(sample(LOG)), strict=True):
        for patch in ({"log": {"format": form}, "pool": {"min_size": 0}}, {"pool": {"min_size": 2}}):
            pooler.api.patch("/v1/config", json=patch).raise_for_status()
        wait_until(lambda line=line: line in without_time_and_pid(pooler.log()), f"the log to say {line}")


def test_all_that_is_listed_as_not_run_is_in_the_manual():
    assert not_run.BLOCKS.keys() <= {block.place for block in BLOCKS}
    commands = [command for block in BLOCKS if block.language == "sh" for command in commands_of(block.text)]
    assert [start for start in not_run.COMMANDS if not any(start in command for command in commands)] == []


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("", "anything", "nothing runs"),
        ("sh", "true\nfalse | cat", "exited with 1"),
        ("sh", 'eval "$(false)"', "exited with"),
        ("sh", "curl http://127.0.0.1:6480/v1/stats", "401"),
        ("sh", "echo http://db.internal/", "no stand-in for db.internal"),
        ("sh", "echo -h 127.0.0.1 -p 5432", "no stand-in for 127.0.0.1:5432"),
        ("sh", "make tests", "no target tests"),
        ("sh", "make soak SOAK_FLAGS=--sede", "has no --sede"),
        ("sh", "pgherd bench accept --plots a.svg", "has no --plots"),
        ("console", "$ echo one\ntwo", "printed:\none"),
        ("python", "Herd(pool={'sise': 1})", "pool.sise"),
        ("toml", "pool.sise = 1", "pool.sise"),
        ("yaml", "settings: {pool: {sise: 1}}", "pool.sise"),
        ("hba", "host all all all ident", "ident"),
        ("url", "postgresql://db?ssl_mode=require", "ssl_mode"),
        ("c", "int broken(void) { return missing; }", "missing"),
    ],
)
def test_a_wrong_block_fails(reader, language, text, complaint):
    with pytest.raises((AssertionError, SettingsError), match=re.escape(complaint)):
        reader.follow(Block("wrong.md#wrong", language, f"{text}\n"))
