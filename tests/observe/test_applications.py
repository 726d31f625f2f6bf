"""Use and waiting by application, and shutting one out, as an operator sees them."""

import psycopg
import pytest

from tests.support.waiting import wait_until


def listed(pooler):
    return {one["name"]: one for one in pooler.get("/v1/applications")}


def test_use_is_counted_under_the_present_name_or_the_address(pooler, connect):
    named, unnamed = connect(application_name="ledger"), connect()
    named.execute("BEGIN; SELECT pg_sleep(0.05)")
    unnamed.execute("SELECT 1")
    ledger = listed(pooler)["ledger"]
    assert (ledger["clients"], ledger["servers"], ledger["waiting"]) == (1, 1, 0)
    assert ledger["server_seconds"] >= 0.05
    assert listed(pooler)["127.0.0.1"]["clients"] == 1
    assert 'pgherd_application_servers{application="ledger"} 1.0' in pooler.api.get("/metrics").text

    named.execute("COMMIT; SET application_name = audit")
    wait_until(lambda: listed(pooler)["ledger"]["servers"] == 0)
    after = listed(pooler)
    assert (after["ledger"]["clients"], after["audit"]["clients"]) == (0, 1)
    assert after["ledger"]["server_seconds"] >= ledger["server_seconds"]


def test_disable_and_enable_over_rest(api, connect):
    disabled = [{"kind": "application", "name": "job*", "disconnect": False}]
    assert api.post("/v1/disable", params={"application": "job*"}).json() == disabled
    assert api.get("/v1/disabled").json() == disabled
    with pytest.raises(psycopg.OperationalError, match='for application "job 1"'):
        connect(application_name="job 1")
    assert api.post("/v1/enable", params={"application": "job*"}).json() == []
    connect(application_name="job 1")
    for parameters in ({}, {"user": "a", "database": "b"}, {"app": "a"}):
        assert api.post("/v1/disable", params=parameters).status_code == 422
