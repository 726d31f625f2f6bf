"""A seeded campaign of faults under load. docs/soak.md describes it."""

import argparse
import logging
import random
import signal
import sys

from tests.soak import faults, report
from tests.soak.campaign import Campaign
from tests.soak.journal import Journal
from tests.soak.site import Site
from tests.support.native import ROOT

FAULTS = {fault.__name__: fault for fault in faults.ALL}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument(
        "--seconds", type=float, default=1200, help="or longer, until each fault has come once"
    )
    parser.add_argument("--only", nargs="+", choices=FAULTS, metavar="FAULT", help=", ".join(FAULTS))
    parser.add_argument("--extension", default=ROOT / "build/sanitize/native.so", help="the sanitizer build")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"soak with seed {arguments.seed}", flush=True)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns of what a teller then judges
    journal = Journal()
    with Site(journal, arguments.seed) as site:
        site.prepare(arguments.extension)
        campaign = Campaign(site, [FAULTS[name] for name in arguments.only or []])
        thread = journal.start("the campaign", campaign.run, arguments.seconds)
        try:
            while thread.is_alive() and not journal.failed.wait(0.1):
                campaign.watch()
        except KeyboardInterrupt:
            journal.violate("interrupted", "the soak was not left to end")
        if not journal.violations:
            campaign.watch()
        report.show(site, campaign)
        return bool(journal.violations)


if __name__ == "__main__":
    sys.exit(main())
