"""What is done to the pooler and its servers while the tellers work. Each says first what it may cause."""

import contextlib
import os
import resource
import signal

import httpx

from tests.soak import visitors
from tests.soak.journal import Symptom
from tests.soak.pooler import FORK_SERVER, KEEPER, NOTIFIER, START_SECONDS, SUPERVISOR, WORKER, send_signal
from tests.support.processes import is_alive

_OUTAGE = (Symptom.LOST, Symptom.NO_LOGIN, Symptom.NO_LOOK_UP, Symptom.LATE_CANCEL)


def _victims(site, dice, role):
    """One, or none if the last has yet to be replaced."""
    place, pids = dice.random(), site.pooler.pids(role)
    victims = pids[int(place * len(pids)) :][:1]
    site.journal.note(f"    {role} {victims}")
    return victims


def _await_death(site, pids):
    site.journal.wait_while(lambda: any(map(is_alive, pids)) and f"some of {pids} are still alive")


def _kill(site, dice, role):
    victims = _victims(site, dice, role)
    for pid in victims:
        send_signal(pid, signal.SIGKILL)
    _await_death(site, victims)


def kill_a_worker(site, dice):
    site.journal.excuse(*_OUTAGE)
    _kill(site, dice, WORKER)


def kill_the_keeper(site, dice):
    """The next does not know of the connections that this one was closing."""
    site.journal.excuse(Symptom.EXCESS, Symptom.LATE_CANCEL)
    _kill(site, dice, KEEPER)


def kill_the_fork_server(site, dice):
    _kill(site, dice, FORK_SERVER)


def kill_the_notifier(site, dice):
    site.journal.excuse(Symptom.LOST)
    _kill(site, dice, NOTIFIER)


def _stop(site, dice, role):
    for pid in _victims(site, dice, role):
        send_signal(pid, signal.SIGSTOP)
        site.journal.sleep(dice.choice([0.1, 0.3, 1.5]))
        send_signal(pid, signal.SIGCONT)


def stop_a_worker(site, dice):
    _stop(site, dice, WORKER)


def stop_the_keeper(site, dice):
    _stop(site, dice, KEEPER)


def stop_the_fork_server(site, dice):
    _stop(site, dice, FORK_SERVER)


def stop_the_supervisor(site, dice):
    _stop(site, dice, SUPERVISOR)


def freeze_a_process(site, dice):
    """For good: the supervisor must find that it owes an answer, and kill it."""
    site.journal.excuse(*_OUTAGE, Symptom.EXCESS)
    with site.changed({"workers.unresponsive_timeout": "500ms"}):
        victims = _victims(site, dice, dice.choice([WORKER, KEEPER]))
        for pid in victims:
            send_signal(pid, signal.SIGSTOP)
        site.pooler.reload({})
        _await_death(site, victims)


def _replace_the_pooler(site, number):
    site.journal.excuse(*_OUTAGE, Symptom.GAVE_UP)
    pooler = site.pooler
    pooler.process.send_signal(number)
    site.journal.wait_while(lambda: (left := pooler.processes()) and f"the old pooler has left {left}")
    pooler.process.wait()
    site.journal.wait_while(lambda: site.census.excess(0))
    pooler.start()


def kill_the_supervisor(site, dice):
    _replace_the_pooler(site, signal.SIGKILL)


def drain_the_pooler(site, dice):
    _replace_the_pooler(site, signal.SIGTERM)


def upgrade(site, dice):
    """A look-up waits ten seconds for the supervisor, whose start takes longer on a busy machine."""
    site.journal.excuse(Symptom.NO_LOOK_UP)
    before = site.pooler.call("GET", "/v1/upgrade")["upgrades"]
    with contextlib.suppress(httpx.TransportError):  # on a busy machine the exec overtakes the reply
        site.pooler.request("POST", "/v1/upgrade")

    def outcome():
        status = site.pooler.try_get("/v1/upgrade")
        return status if status and not status["in_progress"] else None

    site.journal.wait_while(lambda: not outcome() and "the upgrade has not ended", seconds=START_SECONDS)
    if (status := outcome())["upgrades"] == before:
        site.journal.judge(Symptom.NO_UPGRADE, status["error"])


def restart_postgres(site, dice):
    site.journal.excuse(*_OUTAGE)
    dice.choice([site.cluster.primary] * 3 + [site.cluster.standby]).restart()


def crash_postgres(site, dice):
    site.journal.excuse(*_OUTAGE)
    site.cluster.primary.crash()
    site.cluster.primary.start_up()


def fail_over(site, dice):
    """The old primary comes back as a standby, perhaps before the pooler's next check."""
    site.journal.excuse(*_OUTAGE)
    site.cluster.fail_over()


def cut_a_server(site, dice):
    """At any byte, either way: in a client's message, in one of the pooler's own, or in a login."""
    site.journal.excuse(*_OUTAGE)
    tap = site.cluster.primary_tap
    for _ in range(5):
        tap.arm(dice.randint(1, 3000))
        site.journal.sleep(0.1)
        if tap.disarm():
            site.journal.count("servers cut")


def _starve(site, dice, role):
    site.journal.excuse(*_OUTAGE, Symptom.EXCESS, Symptom.NO_UPGRADE)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for pid in _victims(site, dice, role):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            in_use = len(os.listdir(f"/proc/{pid}/fd"))
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (max(in_use + dice.randint(-6, 1), 0), hard))
    site.journal.sleep(0.2 + dice.random())
    # Those that were forked meanwhile have inherited the limit. The second pass is for their children.
    for _ in range(2):
        for pid in site.pooler.processes():
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_NOFILE, (hard, hard))


def starve_a_worker(site, dice):
    _starve(site, dice, WORKER)


def starve_the_keeper(site, dice):
    _starve(site, dice, KEEPER)


def starve_a_parent(site, dice):
    _starve(site, dice, dice.choice([SUPERVISOR, FORK_SERVER]))


def change_settings(site, dice):
    for _ in range(4):
        changes = {}
        for _ in range(8):
            rows = site.lasting_deck.deal()
            others = [row for row in rows if not row.items() <= site.pooler.settings.items()]
        changes |= dice.choice(others or rows)  # some settings have only one value that is safe here
        site.change(changes)


def change_a_setting_briefly(site, dice):
    changes, symptoms = site.brief_deck.deal()
    site.journal.excuse(*symptoms)
    with site.changed(changes):
        site.journal.sleep(0.1 + dice.random() / 3)


def reconnect(site, dice):
    site.pooler.call("POST", "/v1/reconnect")


def pause(site, dice):
    """A pinned teller holds it up, and then it must undo itself."""
    reply = site.pooler.request("POST", "/v1/pause", params={"timeout": 1})
    if reply.status_code != httpx.codes.CONFLICT:
        reply.raise_for_status()
        site.journal.sleep(dice.random() / 3)
        site.pooler.call("POST", "/v1/resume")


def retire_a_worker(site, dice):
    for pid in _victims(site, dice, WORKER):
        reply = site.pooler.request("POST", f"/v1/workers/{pid}/retire")
        assert reply.status_code < httpx.codes.INTERNAL_SERVER_ERROR, reply.text


# These need no API, and so can come in the middle of any other.
OVERLAPPING = [
    kill_a_worker,
    kill_the_keeper,
    kill_the_fork_server,
    kill_the_notifier,
    stop_a_worker,
    stop_the_keeper,
    stop_the_fork_server,
    stop_the_supervisor,
    starve_a_worker,
    starve_the_keeper,
    cut_a_server,
    visitors.cut_a_client,
    visitors.stall_a_reader,
    visitors.cancel_wildly,
]
ALL = [
    *OVERLAPPING,
    starve_a_parent,
    freeze_a_process,
    kill_the_supervisor,
    drain_the_pooler,
    upgrade,
    restart_postgres,
    crash_postgres,
    fail_over,
    reconnect,
    pause,
    retire_a_worker,
    visitors.surge,
    visitors.outstay_the_limits,
    change_settings,
    change_a_setting_briefly,
]
DECK = ALL + [change_settings] * 3 + [change_a_setting_briefly] * 9
