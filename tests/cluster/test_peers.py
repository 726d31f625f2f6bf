"""Several poolers behind one load balancer."""

import socket
import struct

import pytest

from pgherd import Herd
from pgherd.config import validate
from pgherd.errors import SettingsError
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until


def test_a_cancel_that_reaches_the_wrong_pooler_is_passed_on(postgres):
    with (
        Herd(backends=[postgres.url], cluster={"instance": 200}) as home,
        Herd(
            backends=[postgres.url], cluster={"instance": 1, "peers": {"200": f"127.0.0.1:{home.port}"}}
        ) as other,
        RawClient(home.dsn(database="postgres")) as client,
    ):
        client.send(query("SELECT pg_sleep(50) AS for_a_peer"))
        running = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%for_a_peer'"
        wait_until(lambda: postgres.sql(running))
        with socket.create_connection(("127.0.0.1", other.port)) as stray:
            stray.sendall(struct.pack("!II", 8 + len(client.key), 80877102) + client.key)
            assert stray.recv(1) == b""
        assert client.read().sqlstate == "57014"


@pytest.mark.parametrize(
    ("cluster", "complaint"),
    [
        ({"peers": {"2": "b:6432"}}, "cluster.instance: must be set"),
        ({"instance": 1, "peers": {"256": "b:6432"}}, "from 1 to 255"),
        ({"instance": 1, "peers": {"2": "b"}}, "host:port"),
    ],
)
def test_bad_peers_are_named(cluster, complaint):
    with pytest.raises(SettingsError, match=complaint):
        validate({"cluster": cluster})
