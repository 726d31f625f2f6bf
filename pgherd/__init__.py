"""A PostgreSQL connection pooler that can be run as a service, embedded, or used as a pytest fixture."""

from pgherd.base.version import __version__ as __version__

# Names load on first use: every pytest run imports this package, and most want none of them.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgherd.errors import PgherdError, SettingsError
    from pgherd.herd import AsyncHerd, Herd

__all__ = ["AsyncHerd", "Herd", "PgherdError", "SettingsError"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("pgherd.herd" if name.endswith("Herd") else "pgherd.errors"), name)
