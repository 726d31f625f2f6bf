"""The plugin's flags, ini options and marker. Every pytest run loads this, so it imports nothing of ours."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pytest

MODES = ("session", "transaction", "statement")
AUDIT_LEVELS = ("off", "warn", "fail")
LAST_QUERIES = 20
MARKER = (
    "pgherd(**settings, audit=None, audit_ignore=()): the pooler's settings for this test, by section, "
    "as in pool={'size': 2}"
)


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("pgherd", "testing behind the pgherd connection pooler")
    for name, metavar, description in [
        (
            "backend",
            "URL",
            "the PostgreSQL in which to create the tests' databases (default: a throwaway one)",
        ),
        ("mode", "MODES", "run each test in each of these pool modes (default: transaction)"),
        ("audit", "|".join(AUDIT_LEVELS), "what to do about pins and leaks (default: warn)"),
        ("postgres_version", "MAJOR", "the throwaway PostgreSQL's version (default: whichever is installed)"),
        ("last_queries", "N", f"the statements to show when a test fails (default: {LAST_QUERIES})"),
    ]:
        group.addoption(f"--pgherd-{name.replace('_', '-')}", metavar=metavar, help=description)
        parser.addini(f"pgherd_{name}", description)
    group.addoption("--pgherd-set", action="append", metavar="KEY=VALUE", help="a setting of the pooler")
    parser.addini("pgherd_set", "settings of the pooler, one KEY=VALUE a line", type="linelist")
    parser.addini("pgherd_audit_ignore", "kinds of finding and names of settings to pass over", type="args")
    download = "download PostgreSQL from conda-forge if it is not installed"
    group.addoption("--pgherd-download", action="store_true", help=download)
    parser.addini("pgherd_download", download, type="bool")
    parser.addini(
        "pgherd_cache_key", "keep the migrated template for as long as these files stay the same", type="args"
    )
    group.addoption("--pgherd-no-cache", action="store_true", help="run the migrations, and keep nothing")


class Options:
    """What the flags and the ini file say. A flag wins."""

    def __init__(self, config: pytest.Config) -> None:
        def chosen(name: str) -> str:
            return str(config.getoption(f"pgherd_{name}") or config.getini(f"pgherd_{name}")).strip()

        self.backend = chosen("backend")
        flagged = config.getoption("pgherd_set") or ()
        sets_mode = any(each.partition("=")[0].strip().lower() == "pool.mode" for each in flagged)
        ini_yields = sets_mode and not config.getoption("pgherd_mode")
        modes = [] if ini_yields else chosen("mode").replace(",", " ").split()
        self.modes = list(dict.fromkeys(_one_of(MODES, mode, "the pgherd mode") for mode in modes))
        self.audit = audit_level(chosen("audit") or "warn")
        self.audit_ignore = [name.strip(",") for name in config.getini("pgherd_audit_ignore")]
        self.assignments = [*config.getini("pgherd_set"), *flagged]
        self.postgres_version = chosen("postgres_version")
        self.download = bool(config.getoption("pgherd_download") or config.getini("pgherd_download"))
        self.uses_cache = not config.getoption("pgherd_no_cache")
        self.cache_key = tuple(filter(None, (name.strip(",") for name in config.getini("pgherd_cache_key"))))
        last_queries = chosen("last_queries") or str(LAST_QUERIES)
        if not re.fullmatch("[0-9]{1,6}", last_queries):
            raise pytest.UsageError(f"pgherd_last_queries must be from 0 to 999999, not {last_queries!r}")
        self.last_queries = int(last_queries)


def audit_level(level: object) -> str:
    return _one_of(AUDIT_LEVELS, level, "the pgherd audit")


def marked(node: pytest.Item) -> list[Mapping[str, Any]]:
    """The arguments of a test's markers, the nearest last."""
    markers = list(node.iter_markers("pgherd"))
    if any(marker.args for marker in markers):
        pytest.fail("the pgherd marker takes keywords only, as in pool={'size': 2}", pytrace=False)
    return [marker.kwargs for marker in reversed(markers)]


def marks_mode(node: pytest.Item) -> bool:
    pools = (marker.kwargs.get("pool") for marker in node.iter_markers("pgherd"))
    return any(isinstance(pool, Mapping) and "mode" in pool for pool in pools)


def _one_of(allowed: tuple[str, ...], given: object, what: str) -> str:
    choice = str(given).strip().lower()
    if choice not in allowed:
        raise pytest.UsageError(f"{what} must be one of {', '.join(allowed)}, not {given!r}")
    return choice
