import json
import re
from xml.etree import ElementTree

import pytest

from pgherd.bench import chart, report
from pgherd.bench.experiments import EXPERIMENTS
from pgherd.bench.lab import open_lab
from pgherd.bench.model import BenchError, Case, Results
from pgherd.bench.pgbench import Target
from tests.support.command import pgherd

pytestmark = pytest.mark.python_only

MACHINE = {"cpu": "any", "cpus": 2, "linux": "6", "postgresql": "15", "pgherd": "1"}
PGBENCH_TABLES = "SELECT count(*) FROM pg_class WHERE relname LIKE 'pgbench%'"


def test_command_reports_saves_and_leaves_the_database_as_it_was(postgres, database, tmp_path):
    saved, plot = tmp_path / "saved.json", tmp_path / "chart.svg"
    options = ["--rounds", 1, "--max-size", 3, "--json", saved, "--plot", plot]
    done = pgherd("bench", "backlog", "--backend", postgres.dsn(database), *options)
    assert done.returncode == 0, done.stderr
    assert "round 1 of 1" in done.stderr
    assert re.search(r"^\| 128 +\| +[\d.]+ \| +0 \| +0 \|$", done.stdout, re.MULTILINE), done.stdout
    assert postgres.password not in done.stdout + done.stderr + saved.read_text()

    document = json.loads(saved.read_text())
    assert (document["format"], [case["name"] for case in document["cases"]]) == (1, ["4", "128"])
    assert ElementTree.parse(plot).getroot().tag.endswith("svg")
    assert postgres.sql(PGBENCH_TABLES, database=database) == [(0,)]


@pytest.fixture(scope="module")
def lab():
    with open_lab(None, tables=True, seconds=1, max_size=2, peers={}) as lab:
        yield lab


@pytest.mark.parametrize("name", ["accept", "idle", "bystanders", "listeners"])
def test_first_trial_measures_something(lab, name):
    experiment = EXPERIMENTS[name]
    for figures in next(iter(experiment.trials(lab))).run().values():
        assert figures[experiment.metric] > 0 and figures["cpu_us"] > 0


def test_fairness_measures_both_applications(lab):
    [figures] = next(iter(EXPERIMENTS["fairness"].trials(lab))).run().values()
    assert figures["longest_ms"] >= figures["p99_ms"] > 0
    assert 0 < figures["pool_percent"] < 21, "two clients can use two of ten servers"


def test_tables_of_the_user_are_never_replaced(postgres, database):
    postgres.sql("CREATE TABLE pgbench_history AS SELECT 1 AS mine", database=database)
    lab = open_lab(postgres.dsn(database), tables=True, seconds=1, max_size=None, peers={})
    with pytest.raises(BenchError, match="only some"), lab:
        pass
    assert postgres.sql("SELECT mine FROM pgbench_history", database=database) == [(1,)]


def test_table_gives_medians_and_spread_and_names_stay_text():
    results = Results()
    for name, rates in {"direct": [900, 1000, 1300], "pgherd": [2000] * 3, "<b>&": [0] * 3}.items():
        for rate in rates:
            results.add(Case("select", name), {"tps": rate})
    text = report.as_text(EXPERIMENTS["relay"], results, MACHINE, 3)
    assert "1,000 ±20%" in text
    assert "select: pgherd gives 2.00 times direct." in text
    assert "<b>&" in ElementTree.fromstring(chart.as_svg(EXPERIMENTS["relay"], results)).itertext()


@pytest.mark.parametrize(
    ("url", "bare", "password"),
    [
        ("postgresql://app:s%40lt@host:1/db", "postgresql://app@host:1/db", "s@lt"),
        ("postgresql://host/db?password=x&sslmode=require", "postgresql://host/db?sslmode=require", "x"),
        ("postgresql://host/db?user=app&password=x", "postgresql://host/db?user=app", "x"),
        ("postgresql://app@host:1", "postgresql://app@host:1", None),
    ],
)
def test_passwords_stay_off_command_lines(url, bare, password):
    assert Target.of(url) == Target(bare, password)
