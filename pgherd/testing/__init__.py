"""Testing applications behind a real pooler: the pytest plugin and what it is made of."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgherd.testing.herds import DatabaseHerd, TestHerd
    from pgherd.testing.postgres import Postgres
    from pgherd.testing.rig import Template

__all__ = ["AuditWarning", "DatabaseHerd", "Postgres", "Template", "TestHerd"]

# Loaded on first use, since every pytest run imports this package.
_MODULES = {"DatabaseHerd": "herds", "TestHerd": "herds", "Postgres": "postgres", "Template": "rig"}


class AuditWarning(UserWarning):
    """A test left something behind that is unsafe behind a pooler in transaction mode."""


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
