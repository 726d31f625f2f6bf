"""A relay between the pooler and PostgreSQL that can cut a connection at any byte."""

import contextlib
import socket
import threading


class Tap:
    def __init__(self, server_port):
        self._server = ("127.0.0.1", server_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._cut_after = None  # bytes, over all connections and both directions
        threading.Thread(target=self._accept, daemon=True).start()

    def arm(self, size):
        with self._lock:
            self._cut_after = size

    def disarm(self):
        """Returns whether a connection has been cut."""
        with self._lock:
            has_cut, self._cut_after = self._cut_after is None, None
        return has_cut

    def _accept(self):
        while True:
            threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, pooler):
        """The pooler sees the end only once the server has closed: it counts on that for its limit."""
        with pooler, contextlib.suppress(OSError), socket.create_connection(self._server) as server:
            for end in pooler, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_cut = threading.Event()
            requests = threading.Thread(target=self._pump, args=[pooler, server, server, is_cut], daemon=True)
            requests.start()
            self._pump(server, pooler, server, is_cut)
            _shut(pooler, socket.SHUT_RDWR)
            requests.join()

    def _pump(self, source, sink, server, is_cut):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not is_cut.is_set() and not self._pass_on(data, sink):
                    is_cut.set()
                    _shut(server, socket.SHUT_WR)
        _shut(server, socket.SHUT_WR)

    def _pass_on(self, data, sink):
        size = len(data)
        with self._lock:
            if self._cut_after is not None:
                size = min(size, self._cut_after)
                self._cut_after = self._cut_after - size if size == len(data) else None
        try:
            sink.sendall(data[:size])
        except OSError:
            return False
        return size == len(data)


def _shut(end, how):
    with contextlib.suppress(OSError):
        end.shutdown(how)
