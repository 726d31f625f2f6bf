"""What has happened in a soak, and the judge of whether the faults of the moment explain it."""

import enum
import threading
import time
import traceback
from collections import Counter, deque
from datetime import UTC, datetime

# No wait of the soak's own is a measurement: on a busy machine a step may take seconds, but not this long.
PATIENCE_SECONDS = 60


class Symptom(enum.Enum):
    LOST = "a lost connection"
    NO_LOGIN = "a failed login"
    NO_LOOK_UP = "a login whose user could not be looked up"
    GAVE_UP = "a wait that timed out"
    TIMED_OUT = "a cancel that the client never asked for"
    LATE_CANCEL = "a cancel after the client's own had been answered"
    REFUSED = "a refused statement"
    READ_ONLY = "a write that reached a standby"
    EXCESS = "a server connection past the pool limit"
    NO_UPGRADE = "a failed upgrade"


class Over(Exception):
    """Ends whatever a thread was doing, since the soak has found a violation."""


class Journal:
    def __init__(self):
        self.violations = []
        self.events = deque(maxlen=40)
        self.failed = threading.Event()
        self.excuses = set()
        self._excused = Counter()
        self.counts = Counter()
        self._counting = threading.Lock()

    def count(self, name):
        with self._counting:
            self.counts[name] += 1

    def note(self, text):
        self.events.append(_stamped(text))

    def violate(self, check, text):
        self.violations.append(_stamped(f"VIOLATION, {check}: {text}"))
        self.failed.set()

    def excuse(self, *symptoms):
        """Until every client has got over the present faults."""
        self.excuses.update(symptoms)

    def end_excuses(self):
        self.excuses.clear()
        self._excused.clear()
        self.note("all is well")

    def judge(self, symptom, text):
        if symptom in self.excuses:
            self.count(f"excused {symptom.name.lower()}")
            self._excused[symptom] += 1
            if self._excused[symptom] <= 2:
                self.note(f"    excused: {text[:250]}")
        elif symptom is Symptom.EXCESS:
            self.violate("pool limit", text)
        else:
            self.violate(
                "unexplained error", f"{symptom.value if symptom else 'no fault causes this'}: {text}"
            )

    def sleep(self, seconds):
        if self.failed.wait(seconds):
            raise Over

    def wait_while(self, complaint, check="hang", seconds=PATIENCE_SECONDS):
        """`complaint` says what is still wrong. What it says at the deadline is a violation."""
        began = time.monotonic()
        while text := complaint():
            if (waited := time.monotonic() - began) > seconds:
                self.violate(check, f"after {seconds} s, {text}")
            self.sleep(0.02 + waited / 50)

    def start(self, name, work, *arguments):
        """Run `work` in a thread, whose exception is a violation."""

        def guarded():
            try:
                work(*arguments)
            except Over:
                pass
            except Exception as error:
                self.violate("exception", f"{name}: {''.join(traceback.format_exception(error))}")

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def join(self, threads):
        while alive := [thread for thread in threads if thread.is_alive()]:
            alive[0].join(0.1)
            self.sleep(0)


def _stamped(text):
    """In the time of the pooler's log."""
    return f"{datetime.now(UTC).time().isoformat('milliseconds')} {text}"
