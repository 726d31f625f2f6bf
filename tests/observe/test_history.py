"""The history and the journal, driven by a clock of the test's own."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from pgherd import journal
from pgherd.errors import SettingsError
from pgherd.model import Pool, Stats, Traffic
from pgherd.observe import history
from pgherd.observe.activity import unix_time
from pgherd.observe.statements import Key
from pgherd.observe.surges import Surges

pytestmark = pytest.mark.python_only

START = 1_800_000_000
DAY = 86400


def pool(database, queries, waiting=0):
    usual = {"user": "app", "backend": "db:5432", "clients": 3, "servers": 2, "idle_servers": 1, "logins": 1}
    return Pool.model_construct(
        **dict(Traffic(queries=queries)), **usual, database=database, waiting=waiting, longest_wait=0
    )


def test_a_day_is_kept_in_bounded_memory_with_its_peaks():
    past = history.History()
    for second in range(30, 2 * DAY + 1, 30):
        waiting = 9 * (second == DAY + 3600)
        pools = [pool("a", 300, waiting), pool("b", 600)]
        past.record(START + second, Stats(uptime=30, queries=900, clients={"waiting": waiting}), pools)
    later = history.History()
    later.restore(json.loads(json.dumps(past.export())))

    for each in (past, later):
        whole = each.samples()
        assert len(whole) == 1440 and whole[0].time.timestamp() == START + DAY
        assert {sample.queries_per_second for sample in whole} == {30}
        hours = each.samples(step=3600, database="a")
        assert [(one.queries_per_second, one.waiting) for one in hours] == [(10, 9)] + [(10, 0)] * 23
        recent = each.samples(since=START + 2 * DAY - 60, user="app")
        assert [(one.seconds, one.queries_per_second, one.clients) for one in recent] == [(30, 30, 6)] * 2


def test_a_new_pool_takes_the_place_only_of_one_that_has_gone():
    past, names = history.History(), [f"db{each}" for each in range(history.MAX_POOLS + 1)]
    past.record(START, Stats(uptime=1), [pool(name, 1) for name in names])
    assert past.samples(database=names[0]) and not past.samples(database=names[-1])
    past.record(START + 1, Stats(uptime=1), [pool(name, 1) for name in names[1:]])
    assert past.samples(database=names[-1]) and not past.samples(database=names[0])


def test_bursts_fold_and_push_no_other_kind_out(monkeypatch):
    now, events = START, journal.Journal()
    monkeypatch.setattr(time, "time", lambda: now)
    events.record("pause", "info", "paused")
    for attempt in range(1000):
        events.fold("login_failed", "warning", "refused", [f"user{attempt % 500}"])
    burst = events.events(kind="login_failed")
    assert len(burst) == journal.OPEN_BURSTS_PER_KIND + 1 and sum(each.count for each in burst) == 1000
    for _ in range(1000):
        now += 60
        events.fold("login_failed", "warning", "refused", ["user0"])
    assert len(events.events()) == journal.KEPT_PER_KIND + 1 and events.events()[-1].kind == "pause"


def test_the_forms_of_since(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: START + 600)
    instant = datetime.fromtimestamp(START, UTC)
    forms = [600, "600", "-600", "10min", " 10 MIN", timedelta(minutes=10), START, str(START), instant]
    forms += [instant.isoformat(), instant.isoformat().replace("+", " "), f"{instant:%F %T}z"]
    assert {unix_time(form) for form in forms} == {START}
    for wrong in ("yesterday", "nan", "inf"):
        with pytest.raises(SettingsError, match="since"):
            unix_time(wrong)


def test_a_surge_is_one_senders_and_is_not_the_load_at_the_start():
    steady, flood = Key("shop", "web", 1), Key("shop", "batch", 2)
    surges = Surges()
    assert not any(surges.find({steady: 1000, flood: 10}, 1) for _ in range(60))
    assert surges.find({steady: 1500, flood: 400}, 1) is None
    assert surges.find({steady: 1000, flood: 3000, flood._replace(fingerprint=3): 5}, 1)[:2] == (flood, 3005)
