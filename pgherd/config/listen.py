"""The `listen` section."""

from typing import Literal, Self

from pydantic import model_validator

from pgherd.config.base import Count, Duration, FilePath, Port, Positive, Section, TextList, setting
from pgherd.errors import SettingsError

MAX_HOSTS = 16
MAX_KEEPALIVE_SECONDS = 32767  # the kernel's
MAX_USER_TIMEOUT_SECONDS = 86400


class ListenSettings(Section):
    """Where clients connect."""

    host: TextList = setting(
        "127.0.0.1", "The address or name to listen on, or a list of them. `*` is all; `[]` turns TCP off."
    )
    port: Port = setting(6432, "The TCP port, which also names the unix socket; 0 takes any free one.")
    socket_dir: FilePath | None = setting(
        None, "A directory for a unix socket. Its permissions decide who may connect.", remote=False
    )
    backlog: Positive = setting(
        4096, "How many connections may wait in the listen queue. The kernel cuts it to net.core.somaxconn."
    )
    max_clients: Count = setting(10000, "The most clients at once, over all workers.")
    when_full: Literal["wait", "refuse"] = setting(
        "wait", "Whether further clients wait in the listen queue, or are refused with 53300."
    )
    keepalive_idle: Duration = setting("1min", "Probe a client's host after this much silence.")
    keepalive_interval: Duration = setting("10s", "The time between such probes.")
    tcp_user_timeout: Duration = setting(
        "2min", "Drop a client whose host has not answered for this long. One that only reads nothing stays."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.host and self.socket_dir is None:
            raise SettingsError.at("host", "may be empty only if listen.socket_dir is set")
        if len(self.host) > MAX_HOSTS:
            raise SettingsError.at("host", f"may name at most {MAX_HOSTS} addresses")
        for key in ("keepalive_idle", "keepalive_interval"):
            if getattr(self, key) > MAX_KEEPALIVE_SECONDS:
                raise SettingsError.at(key, f"must be at most {MAX_KEEPALIVE_SECONDS} seconds")
        if self.tcp_user_timeout > MAX_USER_TIMEOUT_SECONDS:
            raise SettingsError.at("tcp_user_timeout", "must be at most a day")
        return self
