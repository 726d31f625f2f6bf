"""A seeded campaign of faults under load: python -m tests.soak [--seed N] [--seconds N]"""

import argparse
import random
import sys
import threading
import time

from tests.soak import checks, faults
from tests.soak.site import Site
from tests.soak.tellers import Teller

TELLERS = 10


def campaign(site, seed, seconds, history):
    dice = random.Random(seed)
    tellers = [Teller(site, f"teller-{number}", seed) for number in range(TELLERS)]
    watcher = threading.Thread(target=checks.watch, args=(site, tellers), daemon=True)
    for thread in (*tellers, watcher):
        thread.start()
    deadline = time.monotonic() + seconds
    try:
        while time.monotonic() < deadline and not site.over.wait(dice.random() / 2):
            fault = dice.choices(list(faults.WEIGHTS), list(faults.WEIGHTS.values()))[0]
            history.append(f"{time.strftime('%X')} {fault.__name__}")
            fault(site, random.Random(dice.random()))
            site.counts[f"fault {fault.__name__}"] += 1
    except Exception as error:
        site.violate(f"{history[-1]}: {error!r}")
    site.over.set()
    deadline = time.monotonic() + checks.HANG_SECONDS
    for thread in (*tellers, watcher):
        thread.join(0 if site.violations else max(deadline - time.monotonic(), 0))
        if thread.is_alive() and not site.violations:
            site.violate(f"{thread.name} hangs")
    if not site.violations:
        checks.audit_books(site, tellers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=float, default=1200)
    arguments = parser.parse_args()
    history = []
    with Site() as site:
        site.start()
        campaign(site, arguments.seed, arguments.seconds, history)
    log = site.logs.getvalue().splitlines()
    site.violations += [f"the pooler logged: {line}" for line in log if "Traceback" in line][:1]
    if site.violations:
        print(*log[-60:], *history[-15:], *site.violations, sep="\n")
    print(", ".join(f"{name} {count}" for name, count in sorted(site.counts.items())))
    print(f"soak with seed {arguments.seed}: {len(site.violations)} violations")
    return bool(site.violations)


sys.exit(main())
