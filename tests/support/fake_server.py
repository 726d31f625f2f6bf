"""A server that says what PostgreSQL never would."""

import contextlib
import socket
import threading

from tests.support.messages import SSL_REQUEST, frame, terminated

VICTIM = "victim"


def request(code, data=b""):
    return frame("R", code.to_bytes(4), data)


def error(sqlstate, text):
    return frame("E", terminated("SFATAL", f"C{sqlstate}", f"M{text}", ""))


class FakeServer:
    """Plays `script` to the user VICTIM, and leads every other connection to the real server.

    Each line of a script is bytes, or a function of the last message; the next waits for another message.
    """

    def __init__(self, real, script=(), tls_answer=b"N"):
        self.script = script
        self.tls_answer = tls_answer
        self.heard = []
        self._real = real
        self._clients = []
        self._relayed = {}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, query="sslmode=disable", host="127.0.0.1"):
        return f"postgresql://postgres:{self._real.password}@{host}:{self.port}?{query}"

    def connection_from(self, client_port):
        """Our end of the connection that has that `client_port` in pg_stat_activity."""
        return self._relayed[client_port]

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for client in self._clients:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        self._clients.append(client)
        with client, contextlib.suppress(OSError):
            packet = client.recv(65536)
            if packet == SSL_REQUEST:
                client.sendall(self.tls_answer)
                packet = client.recv(65536)
                if self.tls_answer == b"S":
                    self.heard.append(packet)
                    return
            if terminated("user", VICTIM) not in packet:
                self._relay(client, packet)
                return
            for line in self.script:
                client.sendall(line(packet) if callable(line) else line)
                packet = client.recv(65536)
                self.heard.append(packet)

    def _relay(self, client, packet):
        def copy(source, target):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        with socket.create_connection((self._real.host, self._real.port)) as server:
            self._relayed[server.getsockname()[1]] = client
            server.sendall(packet)
            threading.Thread(target=copy, args=(client, server), daemon=True).start()
            copy(server, client)
