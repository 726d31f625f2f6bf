"""Which accept strategy the workers are told to use."""

import ctypes
import os

from pgherd.config import Settings
from pgherd.errors import SettingsError

PLUGIN_SYMBOL = "pgherd_accept_strategy"
PLUGIN_VERSION = 1  # PGHERD_ACCEPT_VERSION


class _PluginHead(ctypes.Structure):
    _fields_ = (("version", ctypes.c_uint32), ("wait", ctypes.c_void_p))


def choose_strategy(settings: Settings, workers: int, in_use: str) -> str:
    """The configured strategy, with `auto` resolved for this many workers."""
    if settings.accept.strategy != "auto":
        return settings.accept.strategy
    if settings.workers.clients_per_worker != 1:
        return "exclusive"
    threshold = settings.accept.auto_threshold
    # A count that follows the load must not switch strategies each time that it crosses the line.
    if in_use == "lifo" and workers < settings.workers.max:
        threshold = (threshold + 1) // 2
    return "lifo" if workers >= threshold else "exclusive"


def check_plugin(name: str, path: str) -> None:
    """Load it here, so that a bad one is a settings error rather than a complaint from every worker."""
    key = f"accept.plugins.{name}"
    try:
        library = ctypes.CDLL(os.path.abspath(path), os.RTLD_NOW)
    except OSError as error:
        raise SettingsError.at(key, f"cannot be loaded: {error}") from None
    try:
        head = _PluginHead.in_dll(library, PLUGIN_SYMBOL)
    except ValueError:
        raise SettingsError.at(key, f"{path} is no accept strategy: it lacks {PLUGIN_SYMBOL}") from None
    if head.version != PLUGIN_VERSION:
        raise SettingsError.at(
            key,
            f"{path} was built for version {head.version} of accept_plugin.h; pgherd has {PLUGIN_VERSION}",
        )
    if not head.wait:
        raise SettingsError.at(key, f"{path} has no `wait` function")
