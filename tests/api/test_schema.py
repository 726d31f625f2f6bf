"""Schemathesis: no request gets a 500, and no reply falls outside the OpenAPI document."""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.support.command import TOKEN

pytestmark = pytest.mark.python_only

EXAMPLES = int(os.environ.get("PGHERD_TEST_EXAMPLES", "4"))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


def confine(case):
    """Invented settings are only tried, and name no address to bind or to connect to."""
    if case.method == "PATCH":
        case.query = {**(case.query if isinstance(case.query, dict) else {}), "dry_run": "true"}
    if case.path == "/v1/pause":  # the pinned client holds every pause up
        case.query = {**(case.query if isinstance(case.query, dict) else {}), "timeout": "0.01"}
    if isinstance(case.body, dict):
        case.body = without(case.body, {"backends", "host", "port", "socket_dir", "peers"})


def without(table, names):
    return {
        name: without(value, names) if isinstance(value, dict) else value
        for name, value in table.items()
        if name not in names
    }


def exercise(operation):
    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes_of(operation)]))
    def check(case):
        confine(case)
        case.call_and_validate(headers={"Authorization": f"Bearer {TOKEN}"}, checks=CHECKS)

    check()


def modes_of(operation):
    return list(GenerationMode) if operation.query or operation.body else [GenerationMode.POSITIVE]


def test_every_operation_keeps_to_the_schema(pooler, connect):
    connect().execute("SELECT pg_advisory_lock_shared(9)")  # so that no list is empty
    document = pooler.get("/openapi.json")
    del document["paths"]["/v1/upgrade"]["post"]  # it would replace the pooler under test
    schema = schemathesis.openapi.from_dict(document)
    schema.config.update(base_url=pooler.url)

    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 20
    for operation in operations:
        exercise(operation)
