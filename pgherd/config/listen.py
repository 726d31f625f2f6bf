"""The `listen` section."""

from typing import Literal

from pgherd.config.base import Count, FilePath, Port, Positive, Section, TextList, setting


class ListenSettings(Section):
    """Where clients connect."""

    host: TextList = setting("127.0.0.1", "The address to listen on, or a list of them.")
    port: Port = setting(6432, "The TCP port; 0 takes any free one.")
    socket_dir: FilePath | None = setting(None, "A directory for a unix socket.", remote=False)
    backlog: Positive = setting(4096, "How many connections may wait in the listen queue.")
    max_clients: Count = setting(10000, "The most clients at once, over all workers.")
    when_full: Literal["wait", "refuse"] = setting(
        "wait", "Whether further clients wait in the listen queue, or are refused with 53300."
    )
