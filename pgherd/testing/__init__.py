"""Testing applications behind a real pooler: the pytest plugin, `pgherd exec`, and their parts."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgherd.testing.herds import DatabaseHerd, TestHerd
    from pgherd.testing.postgres import Postgres
    from pgherd.testing.standby import Failover, Standby
    from pgherd.testing.template import Template

__all__ = ["AuditWarning", "DatabaseHerd", "Failover", "Postgres", "Standby", "Template", "TestHerd"]

# Loaded on first use, since every pytest run imports this package.
_MODULES = {
    "DatabaseHerd": "herds",
    "TestHerd": "herds",
    "Postgres": "postgres",
    "Template": "template",
    "Standby": "standby",
    "Failover": "standby",
}


class AuditWarning(UserWarning):
    """A test did something that keeps server connections from being shared."""


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
