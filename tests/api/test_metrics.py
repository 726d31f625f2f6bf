"""The names of the metrics, and the examples and the manual that rely on them."""

import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

pytestmark = pytest.mark.python_only

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "monitoring"


@pytest.fixture
def families(api):
    return list(text_string_to_metric_families(api.get("/metrics").text))


def exposed_name(family):
    return family.name + {"counter": "_total", "histogram": "_bucket"}.get(family.type, "")


def test_names_follow_the_conventions(families):
    assert len({family.name for family in families}) == len(families) > 50
    for family in families:
        assert re.fullmatch("pgherd(_[a-z]+)+", family.name) and family.documentation
        assert not family.name.endswith(("_total", "_count", "_sum", "_bucket", "_ms", "_ns"))
        assert family.type != "histogram" or family.name.endswith("_seconds")


@pytest.mark.parametrize("example", ["alerts.yml", "grafana-dashboard.json"])
def test_the_examples_use_only_metrics_that_exist(families, example):
    text = (EXAMPLES / example).read_text()
    used = set(re.findall(r"pgherd_\w+", json.dumps(json.loads(text)) if example.endswith("json") else text))
    assert len(used) > 10 and used <= set(map(exposed_name, families))


def test_the_manual_lists_every_metric(families):
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "monitoring.md").read_text()))
    assert {
        exposed_name(family).removeprefix("pgherd_").removesuffix("_bucket") for family in families
    } <= listed


def test_an_odd_database_name_stays_a_label(api, postgres, connect):
    name = 'a"b\\c\n} 1'
    quoted = name.replace('"', '""')
    postgres.sql(f'CREATE DATABASE "{quoted}"')
    try:
        connect(dbname=name).execute("SELECT 1")
        families = text_string_to_metric_families(api.get("/metrics").text)
        assert name in {sample.labels.get("database") for family in families for sample in family.samples}
    finally:
        postgres.sql(f'DROP DATABASE "{quoted}" WITH (FORCE)')
