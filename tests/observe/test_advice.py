"""Each rule of the advice fires on its evidence, and not on what merely looks like it."""

import pytest

from pgherd.config import validate
from pgherd.model import Backend, Client, Pool, ReachedLimit, Stats
from pgherd.observe.advice import Evidence, advise

pytestmark = pytest.mark.python_only


def pool(**fields):
    usual = {"database": "shop", "user": "app", "backend": "db:5432", "mode": "transaction", "paused": False}
    return Pool.model_construct(**usual | {"size": 20, "servers": 20, "longest_wait": 0} | fields)


def client(**fields):
    return Client.model_construct(
        **{"id": 1, "database": "shop", "user": "app", "application_name": "web"} | fields
    )


def accept(effective, accepted, empty):
    return {"effective": effective, "accepted": accepted, "wakeups": accepted + empty, "empty_wakeups": empty}


def node(**fields):
    return [Backend(name="db:5432", **fields)]


def findings(settings=None, stats=None, **evidence):
    growth = Stats(uptime=60, **stats or {})
    found = advise(Evidence(validate(settings or {}), growth, growth, **evidence))
    return [(finding.code, finding.setting, finding.suggested) for finding in found]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"stats": {"accept": accept("herd", 10, 3000)}}, ("empty_wakeups", "accept.strategy", "auto")),
        (
            {"settings": {"accept": {"wake": "all"}}, "stats": {"accept": accept("lifo", 10, 3000)}},
            ("empty_wakeups", "accept.wake", "one"),
        ),
        (
            {"settings": {"listen": {"backlog": 4}}, "stats": {"listen": {"backlog": 4, "overflows": 1}}},
            ("listen_overflows", "listen.backlog", 1024),
        ),
        (
            {"stats": {"listen": {"backlog": 128, "overflows": 1}}},
            ("listen_overflows", "listen.backlog", None),
        ),
        (
            {"stats": {"listen": {"queued": 3}, "workers": {"total": 8}}},
            ("not_accepting", "workers.max", None),
        ),
        ({"pools": [pool(longest_wait=2)]}, ("pool_saturated", "pool.size", 40)),
        (
            {"settings": {"databases": {"shop": {"pool": {"size": 20}}}}, "pools": [pool(wait_timeouts=1)]},
            ("pool_saturated", "databases.shop.pool.size", 40),
        ),
        (
            {
                "settings": {"pool": {"backend_limit": 5}},
                "pools": [pool(servers=5, longest_wait=2)],
                "backends": node(servers=5),
            },
            ("pool_saturated", "pool.backend_limit", 10),
        ),
        (
            {"idle_in_transaction": [client(state_for=30)]},
            ("idle_in_transaction", "pool.idle_in_transaction_timeout", "1min"),
        ),
        ({"pinned": [client(pinned_by=("temporary",))]}, ("pinned_clients", "pool.max_pinned", None)),
        (
            {
                "settings": {"users": {"app": {"max_servers": 5}}},
                "pools": [pool(servers=3, longest_wait=2), pool(database="other", servers=2)],
            },
            ("pool_saturated", "users.app.max_servers", 10),
        ),
        (
            {
                "pools": [pool(servers=5, longest_wait=2)],
                "reached_limits": [ReachedLimit("db:5432", "role", "app", 5)],
            },
            ("pool_saturated", None, None),
        ),
        (
            {
                "settings": {"pool": {"backend_limit": 0}},
                "pools": [pool(), pool(user="other")],
                "backends": node(max_connections=30),
            },
            ("exceeds_max_connections", "pool.backend_limit", 27),
        ),
        (
            {"pools": [pool(servers=1, longest_wait=9)], "backends": node(state="up")},
            ("clients_waiting", None, None),
        ),
        ({"descriptor_limit": 1024}, ("too_few_descriptors", "listen.max_clients", None)),
    ],
)
def test_a_finding_names_the_setting_to_change(evidence, expected):
    assert findings(**evidence) == [expected]


@pytest.mark.parametrize(
    "evidence",
    [
        {"stats": {"accept": accept("herd", 1000, 100)}},
        {"stats": {"accept": accept("herd", 1, 20)}},
        {"stats": {"listen": {"queued": 3}, "workers": {"total": 8, "spare": 1}}},
        {"pools": [pool(longest_wait=0.001)]},
        {"pools": [pool(longest_wait=9, paused=True)]},
        {"pools": [pool(longest_wait=9, servers=0)]},
        {"idle_in_transaction": [client(state_for=0.2)]},
        {
            "settings": {"pool": {"backend_limit": 25}},
            "pools": [pool()] * 2,
            "backends": node(max_connections=30),
        },
        {"pools": [pool()] * 2, "backends": node(max_connections=30)},
        {"descriptor_limit": 65536},
    ],
)
def test_nothing_is_wrong(evidence):
    assert findings(**evidence) == []


@pytest.mark.parametrize(
    ("held_for", "waiter", "blamed"), [(3, "shop", "web"), (0, "web", "web"), (0, "shop", None)]
)
def test_a_full_pool_is_not_blamed_on_who_only_has_a_turn(held_for, waiter, blamed):
    clients = {"active": [client(state_for=held_for)], "waiting": [client(application_name=waiter)]}
    [finding] = advise(Evidence(validate({}), Stats(), Stats(), pools=[pool(longest_wait=2)], **clients))
    assert finding.application_name == blamed
