"""A notice or a ParameterStatus may come at any time. PostgreSQL seldom obliges, so they are slipped in."""

import contextlib
import selectors
import socket
import threading

import pytest

from pgherd import Herd
from tests.support.messages import frame, terminated
from tests.support.raw import RawClient

UNPROMPTED = frame("N", terminated("SNOTICE", "C00000", "Mnews", "")) + frame(
    "S", terminated("in_hot_standby", "on")
)


class Tap:
    """Copies the bytes of the pooler's connections to PostgreSQL and back, and can add its own."""

    def __init__(self, server_port):
        self.server_port = server_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.by_client_port = {}  # the pooler's sockets, by the port that PostgreSQL sees
        self.stopping = False
        self.thread = threading.Thread(target=self.copy)
        self.thread.start()

    def copy(self):
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as sockets:
            selector.register(sockets.enter_context(self.listener), selectors.EVENT_READ)
            while not self.stopping:
                for key, _ in selector.select(0.05):
                    if key.data is None:
                        near = sockets.enter_context(self.listener.accept()[0])
                        far = sockets.enter_context(socket.create_connection(("127.0.0.1", self.server_port)))
                        self.by_client_port[far.getsockname()[1]] = near
                        selector.register(near, selectors.EVENT_READ, far)
                        selector.register(far, selectors.EVENT_READ, near)
                    elif not self.pass_on(key.fileobj, key.data):
                        selector.unregister(key.fileobj)

    def pass_on(self, source, target):
        with contextlib.suppress(OSError):
            if data := source.recv(65536):
                target.sendall(data)
                return True
            target.shutdown(socket.SHUT_WR)
        return False

    def close(self):
        self.stopping = True
        self.thread.join()


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_an_idle_server_may_speak(postgres, mode):
    where = "SELECT inet_client_port()"
    with contextlib.closing(Tap(postgres.port)) as tap:
        url = postgres.url.replace(f":{postgres.port}", f":{tap.listener.getsockname()[1]}")
        with (
            Herd(backends=[url], workers={"max": 1}, pool={"mode": mode, "size": 1}) as herd,
            RawClient(herd.dsn()) as client,
        ):
            port = client.value(where)
            tap.by_client_port[int(port)].sendall(UNPROMPTED)
            replies = client.sql(where)
    assert replies.rows == [(port,)] and client.parameters["in_hot_standby"] == "on"
    if mode == "session":  # otherwise the server was no client's
        assert replies[0].fields["M"] == "news"
