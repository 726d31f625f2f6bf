"""The order of a soak: hands of faults under load, rests for the audits, and calm rounds to find leaks."""

import random
import re
import time

from tests.soak import choices, faults, visitors
from tests.soak.books import Books
from tests.soak.deck import Deck
from tests.soak.footprint import SETTLING_SECONDS, Footprint
from tests.soak.journal import PATIENCE_SECONDS
from tests.soak.tellers import Teller

USERS = ["ann"] * 6 + ["bob"] * 3 + ["cat"]
HANDS_BETWEEN_RESTS = 8
ROUND_STEPS = 25
GROWING_ROUNDS_MAX = 15
_ALARMING = re.compile(r"Traceback|Sanitizer|runtime error|Assertion|SIG(ABRT|SEGV|BUS|ILL|FPE)")
_EMPTY_AT_REST = [
    ("clients", "total"),
    ("clients", "waiting"),
    ("clients", "pinned"),
    ("servers", "total"),
    ("notifications", "listeners"),
    ("workers", "retiring"),
]
# With their first values, the same few workers serve every round.
_CALMING = [
    "workers.max",
    "workers.clients_per_worker",
    "spare.strategy",
    "workers.idle_timeout",
    "workers.retire_after_clients",
]


class Campaign:
    def __init__(self, site, only):
        """With `only`, no other faults are dealt."""
        self._site, self._journal = site, site.journal
        self._books = Books(site.journal)
        self._tellers = [Teller(site, self._books, number, user) for number, user in enumerate(USERS)]
        self._dice = random.Random(site.seed)
        self._kinds = only or faults.ALL
        self._deck = Deck(only or faults.DECK, f"{site.seed} faults", first=self._kinds)
        self._overlapping = [fault for fault in faults.OVERLAPPING if fault in self._kinds]
        self.peaks = {}

    def run(self, seconds):
        """Goes on for `seconds`, and in any case until every kind of fault has come."""
        deadline = time.monotonic() + seconds
        self._site.pooler.start()
        self._journal.wait_while(self._unready)
        self._site.pooler.reload({})
        self._site.pooler.await_settings()
        self._footprint = Footprint(self._journal, self._site.pooler)
        self.peaks = self._footprint.peaks
        hands = 0

        def is_due():
            return hands < len(self._kinds) or time.monotonic() < deadline

        while is_due():
            threads = [teller.start() for teller in self._tellers]
            self._recover()
            for _ in range(HANDS_BETWEEN_RESTS):
                if is_due():
                    self._play(self._deck.deal())
                    hands += 1
            for teller in self._tellers:
                teller.stop()
            self._journal.join(threads)
            self._rest()
            if hands % (10 * HANDS_BETWEEN_RESTS) == 0 or not is_due():
                self._look_for_growth()

    def _unready(self):
        backends = self._site.pooler.call("GET", "/v1/backends")
        return any(backend["state"] != "up" for backend in backends) and f"backends are not up: {backends}"

    def watch(self):
        """What can be checked at any moment."""
        self._site.census.update()
        for line in filter(_ALARMING.search, self._site.pooler.log.new_lines()):
            self._journal.violate("crash", f"the pooler logged: {line[:3000]}")
        for report in self._site.pooler.reports.iterdir():
            self._journal.violate("crash", f"a sanitizer has written {report.name}")
        for teller in self._tellers:
            if teller.doing and time.monotonic() - teller.doing_since > PATIENCE_SECONDS:
                self._journal.violate(
                    "hang", f"{teller.name} has been in {teller.doing} for {PATIENCE_SECONDS} s"
                )

    def _play(self, fault):
        """One fault, with up to two others in the middle of it."""
        others = self._dice.sample(
            self._overlapping, min(self._dice.choice([0, 0, 1, 2]), len(self._overlapping))
        )
        hand = {other: self._dice.random() / 2 for other in others} | {fault: 0}
        self._journal.join(
            [
                self._journal.start(
                    each.__name__, self._inflict, each, delay, random.Random(self._dice.random())
                )
                for each, delay in hand.items()
            ]
        )
        self._recover()

    def _inflict(self, fault, delay, dice):
        self._journal.sleep(delay)
        self._journal.note(fault.__name__)
        fault(self._site, dice)
        self._journal.count(f"faults {fault.__name__}")

    def _recover(self):
        """Faults explain nothing once every teller has taken a whole step after their end."""
        ended = time.monotonic()

        def stragglers():
            names = [teller.name for teller in self._tellers if teller.succeeded_from < ended]
            return names and f"{names} have not got over the faults"

        self._journal.wait_while(stragglers)
        self._journal.wait_while(self._site.census.excess, "pool limit", SETTLING_SECONDS)
        self._journal.end_excuses()

    def _rest(self):
        """Every client has left, so whatever the pooler still holds, it has leaked."""
        site = self._site

        def leftovers():
            stats = site.pooler.call("GET", "/v1/stats")
            held = {f"{part}.{name}": stats[part][name] for part, name in _EMPTY_AT_REST if stats[part][name]}
            return held and f"with no client, the pooler counts {held}"

        self._journal.note("rest")
        with site.paused():
            self._journal.wait_while(leftovers, "leak", SETTLING_SECONDS)
            self._journal.wait_while(lambda: site.census.excess(0), "leak", SETTLING_SECONDS)
            site.census.restart(site.pooler.settings)
            self._books.audit(site.cluster)
            self._footprint.check()
            heaps = self._footprint.heaps()
        self._journal.count("audits")
        return heaps

    def _look_for_growth(self):
        """A killed process takes its leaks along, so here none is. A cache fills up; a leak goes on."""
        site = self._site
        self._journal.note("calm rounds")
        first = choices.first_settings(site)
        with site.changed({key: first[key] for key in _CALMING}):
            sizes = [self._rest()]
            while len(sizes) < 2 or _has_grown(*sizes[-2:]):
                if len(sizes) > GROWING_ROUNDS_MAX:
                    totals = [sum(heaps.values()) for heaps in sizes]
                    self._journal.violate("leak", f"the heaps grew in every calm round: {totals} bytes")
                self._calm_round()
                sizes.append(self._rest())
                self._journal.count("calm rounds")
        # Not at every rest: one stays for ten seconds after a listener has changed workers.
        self._journal.wait_while(self._listening_connections, "leak", SETTLING_SECONDS)

    def _listening_connections(self):
        count = self._site.pooler.call("GET", "/v1/stats")["notifications"]["connections"]
        return count and f"with no client, the pooler has {count} listening connections"

    def _calm_round(self):
        threads = [teller.start(ROUND_STEPS) for teller in self._tellers]
        for fault in visitors.cut_a_client, visitors.cancel_wildly:
            fault(self._site, random.Random(self._site.seed))
        self._site.pooler.reload({})
        self._journal.join(threads)


def _has_grown(before, after):
    return before.keys() != after.keys() or sum(after.values()) > sum(before.values())
