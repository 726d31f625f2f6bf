"""Which accept strategy the workers are told to use."""

import os
import struct

from pgherd._native import ffi, lib
from pgherd.config import Settings
from pgherd.errors import SettingsError

PLUGIN_SYMBOL = "pgherd_accept_strategy"
PLUGIN_VERSION = 1  # PGHERD_ACCEPT_VERSION
_PLUGIN_HEAD = struct.Struct("IIP")  # version, leaves_late, wait


def choose_strategy(settings: Settings, workers: int, in_use: str, measured: str | None = None) -> str:
    """The configured strategy. `auto` is what was `measured` to be best, or else a guess from the workers."""
    if settings.accept.strategy != "auto":
        return settings.accept.strategy
    if settings.workers.clients_per_worker != 1:
        return "exclusive"
    if measured is not None:
        return measured
    threshold = settings.accept.auto_threshold
    # A count that follows the load must not switch strategies each time that it crosses the line.
    if in_use == "lifo" and workers < settings.workers.max:
        threshold = (threshold + 1) // 2
    return "lifo" if workers >= threshold else "exclusive"


def check_plugin(name: str, path: str) -> None:
    """Load it here, so that a bad one is a settings error rather than a complaint from every worker."""
    key = f"accept.plugins.{name}"
    library = lib.dlopen(os.fsencode(os.path.abspath(path)), os.RTLD_NOW)
    if not library:
        raise SettingsError.at(key, f"cannot be loaded: {os.fsdecode(ffi.string(lib.dlerror()))}")
    strategy = lib.dlsym(library, PLUGIN_SYMBOL.encode())
    if not strategy:
        raise SettingsError.at(key, f"{path} is no accept strategy: it lacks {PLUGIN_SYMBOL}")
    version, _, wait = _PLUGIN_HEAD.unpack(ffi.buffer(strategy, _PLUGIN_HEAD.size))
    if version != PLUGIN_VERSION:
        raise SettingsError.at(
            key,
            f"{path} was built for version {version} of accept_plugin.h; pgherd has {PLUGIN_VERSION}",
        )
    if not wait:
        raise SettingsError.at(key, f"{path} has no `wait` function")
