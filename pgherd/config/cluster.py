"""The `cluster` section."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pgherd.config.base import Duration, Section, setting
from pgherd.errors import SettingsError

MAX_INSTANCE = 255
MAX_WEIGHT = 1000


def split_peer(address: str) -> tuple[str, int]:
    """The host, or the directory of a unix socket, and the port."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+|/.*)):([0-9]{1,5})", address.strip())
    if match is None or not 0 < int(match[3]) < 65536:
        raise ValueError('must be "host:port", "[::1]:port" or "/socket/directory:port"')
    return match[1] or match[2], int(match[3])


def _check_peer(address: str) -> str:
    split_peer(address)
    return address.strip()


def _check_instance(number: str) -> str:
    if not re.fullmatch("[1-9][0-9]{0,2}", number) or int(number) > MAX_INSTANCE:
        raise ValueError(f"must be named by its cluster.instance, from 1 to {MAX_INSTANCE}")
    return number


def _check_pace(seconds: float) -> float:
    if seconds < 0.01:
        raise ValueError('must be at least "10ms"')
    return seconds


Pace = Annotated[Duration, AfterValidator(_check_pace)]
Peers = dict[Annotated[str, AfterValidator(_check_instance)], Annotated[str, AfterValidator(_check_peer)]]
Weights = dict[str, Annotated[int, Field(ge=0, le=MAX_WEIGHT)]]


class ClusterSettings(Section):
    """How the backends are watched, and which other poolers serve the same clients."""

    check_interval: Pace = setting("1s", "How often each node is asked whether it is primary or standby.")
    check_timeout: Pace = setting("3s", "A node that takes longer to answer gets no new transactions.")
    abandon_after: Duration = setting(
        "30s", "Cut the connections to a node that has been down for this long, even those in use."
    )
    max_lag: Duration = setting("30s", "A standby whose replay is further behind gets no traffic.")
    weights: Weights = setting(
        dict, "Each standby's share of `pool.reads`, by its `host:port`. The default is 1, and 0 drains it."
    )
    resolve_interval: Pace = setting("15s", "How often host names are looked up again.")
    resolve_timeout: Pace = setting("3s", "After this long, a look-up leaves the last addresses in force.")
    instance: Annotated[int, Field(ge=0, le=MAX_INSTANCE)] = setting(
        0, "This pooler's number, from 1, among several behind one load balancer.", live=False
    )
    peers: Peers = setting(
        dict, "The `host:port` of each pooler, by its number, for passing on cancel requests.", remote=False
    )

    @model_validator(mode="after")
    def _check_peers_have_a_use(self) -> Self:
        if self.peers and not self.instance:
            raise SettingsError.at("instance", "must be set, since there are cluster.peers")
        return self
