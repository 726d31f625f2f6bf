"""What a soak prints at its end."""

import contextlib

import httpx
import psycopg

from tests.soak import choices

_ACTIVITY = """SELECT pid, usename, application_name, state, wait_event, pg_blocking_pids(pid),
                      state_change::time::text, left(query, 70)
               FROM pg_stat_activity WHERE backend_type = 'client backend'"""


def show(site, campaign):
    journal = site.journal
    violations = journal.violations[:5]  # those that follow are mostly the first one's echoes
    if violations:
        _show_evidence(site, violations)
    counts = dict(journal.counts)
    groups = {"faults": {}, "steps": {}, "logins": {}, "excused": {}, "others": {}}
    for name, count in sorted(counts.items()):
        group, _, member = name.partition(" ")
        groups.get(group, groups["others"])[member if group in groups else name] = count
    groups |= {f"most at rest, {role}": sizes for role, sizes in campaign.peaks.items()}
    for group, members in groups.items():
        print(f"{group}: {', '.join(f'{name} {count}' for name, count in members.items())}")
    faults = sum(groups["faults"].values())
    transfers = counts.get("commits acknowledged", 0)
    print(f"{counts.get('transactions', 0)} transactions, {transfers} transfers, {faults} faults")
    verdict = violations[0].partition(" ")[2].splitlines()[0][:200] if violations else "no violation"
    print(f"soak with seed {site.seed}: {verdict}")


def _show_evidence(site, violations):
    events = list(site.journal.events)
    for path in "/v1/workers", "/v1/clients", "/v1/servers", "/v1/backends":
        with contextlib.suppress(httpx.HTTPError):
            rows = site.pooler.request("GET", path, timeout=2).raise_for_status().json()
            _section(path, [choices.shown({key: row[key] for key in row if row[key]}) for row in rows])
    site.census.update()
    for node, log in zip(site.cluster.nodes, site.cluster.logs, strict=True):
        _section(f"the log of PostgreSQL on port {node.port}", list(log.latest)[-25:])
    with contextlib.suppress(psycopg.Error):
        _section("pg_stat_activity", site.cluster.sql(_ACTIVITY))
    site.pooler.log.new_lines()
    _section("the pooler's log", site.pooler.log.latest)
    for path in site.pooler.reports.iterdir():
        _section(path.name, path.read_text().splitlines()[:70])
    first = choices.first_settings(site)
    changed = {key: value for key, value in site.pooler.settings.items() if value != first.get(key)}
    _section("changed settings", [choices.shown(changed)])
    _section("the last events", events)
    _section("violations", violations)


def _section(title, lines):
    print(f"--- {title}", *lines, sep="\n")
