"""The plugin's flags, ini options and marker. Every pytest run loads this, so it imports nothing of ours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pytest

MODES = ("session", "transaction", "statement")
AUDIT_LEVELS = ("off", "warn", "fail")
DEFAULT_MODE = "transaction"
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
        ("mode", "MODES", f"run each test in each of these pool modes (default: {DEFAULT_MODE})"),
        ("audit", "|".join(AUDIT_LEVELS), "what to do about leaks and session state (default: warn)"),
    ]:
        group.addoption(f"--pgherd-{name}", metavar=metavar, help=description)
        parser.addini(f"pgherd_{name}", description)
    group.addoption("--pgherd-set", action="append", metavar="KEY=VALUE", help="a setting of the pooler")
    parser.addini("pgherd_set", "settings of the pooler, one KEY=VALUE a line", type="linelist")
    parser.addini("pgherd_audit_ignore", "kinds of finding and names of settings to pass over", type="args")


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
