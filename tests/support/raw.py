"""A client that sends exactly the bytes that a test gives it, and shows every reply."""

import base64
import contextlib
import functools
import hashlib
import hmac
import secrets
import socket
from urllib.parse import unquote, urlsplit

from tests.support import messages
from tests.support.messages import CLOSED, Replies, Reply, frame, terminated
from tests.support.waiting import PATIENCE_SECONDS

_derive_key = functools.cache(hashlib.pbkdf2_hmac)


class RawClient:
    """Logs in to `dsn`, by trust or SCRAM. A refusal is not raised: look in `greeting`.

    `address` replaces the URL's: a (host, port) pair, or the path of a unix socket. Each of `requests`, such
    as SSL_REQUEST, goes first, and its one-byte answer is added to `answers`. Further keywords are start-up
    parameters.
    """

    def __init__(
        self,
        dsn,
        *,
        address=None,
        version=messages.PROTOCOL_3_0,
        requests=(),
        timeout=PATIENCE_SECONDS,
        **parameters,
    ):
        url = urlsplit(dsn)
        self.address = address or (url.hostname, url.port)
        self.timeout = timeout
        self.parameters = {}  # as the server has reported them
        self.key = b""
        self.status = ""
        self.socket = self._connect()
        self.stream = self.socket.makefile("rb")
        self.answers = b""
        for request in requests:
            self.send(request)
            self.answers += self.stream.read(1)
        names = {"user": unquote(url.username or ""), "database": unquote(url.path[1:])}
        self.send(messages.startup(names | parameters, version))
        self.greeting = self._log_in(unquote(url.password or ""))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def pid(self):
        return int.from_bytes(self.key[:4], signed=True)

    def send(self, *parts):
        self.socket.sendall(b"".join(parts))

    def receive(self):
        """The next message, or CLOSED."""
        try:
            header = self.stream.read(5)
            if len(header) < 5:
                return CLOSED
            reply = Reply(chr(header[0]), self.stream.read(int.from_bytes(header[1:]) - 4))
        except ConnectionResetError:
            return CLOSED
        if reply.kind == "S":
            name, value = reply.texts
            self.parameters[name] = value
        elif reply.kind == "K":
            self.key = reply.body
        elif reply.kind == "Z":
            self.status = reply.body.decode()
        return reply

    def read(self, until="Z", count=1):
        """Replies up to the `count`th whose kind is among the letters of `until`, or up to CLOSED."""
        replies = Replies()
        while count > 0 and CLOSED not in replies[-1:]:
            try:
                replies.append(self.receive())
            except TimeoutError:
                raise TimeoutError(f"still waiting for {until!r} after {replies[-10:]}") from None
            count -= replies[-1].kind in until
        return replies

    def ask(self, *parts, until="Z", count=1):
        self.send(*parts)
        return self.read(until, count)

    def sync(self, *parts):
        """Send extended messages and a Sync, and read the replies."""
        return self.ask(*parts, messages.SYNC)

    def sql(self, text, until="Z"):
        return self.ask(messages.query(text), until=until)

    def rows(self, text):
        """Of SQL that must succeed."""
        replies = self.sql(text)
        assert not replies.error and replies[-1].kind == "Z", f"{text[:200]}: {replies}"
        return replies.rows

    def value(self, text):
        return self.rows(text)[0][0]

    def cancel(self, requests=(), key=None):
        """Send a cancel request, and return what comes back before the connection is closed, cleanly."""
        with self._connect() as connection, connection.makefile("rb") as stream:
            answers = b""
            for request in requests:
                connection.sendall(request)
                answers += stream.read(1)
            connection.sendall(messages.cancel_request(key or self.key))
            return answers + stream.read()

    def vanish(self):
        """Close without a Terminate."""
        self.stream.close()
        self.socket.close()

    def close(self):
        with contextlib.suppress(OSError):
            self.socket.setblocking(False)
            self.socket.send(messages.TERMINATE)
        self.vanish()

    def _connect(self):
        if isinstance(self.address, tuple):
            connection = socket.create_connection(self.address, self.timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        else:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(self.timeout)
            connection.connect(str(self.address))
        return connection

    def _log_in(self, password):
        greeting = Replies()
        opening = f"n=,r={secrets.token_hex(12)}"
        while True:
            reply = self.receive()
            request = int.from_bytes(reply.body[:4]) if reply.kind == "R" else None
            if request == 10:
                first = f"n,,{opening}".encode()
                self.send(frame("p", terminated("SCRAM-SHA-256"), len(first).to_bytes(4), first))
            elif request == 11:
                self.send(frame("p", scram_answer(password, opening, reply.body[4:].decode())))
            elif request is None:
                greeting.append(reply)
                if reply.kind == "Z" or reply is CLOSED:
                    return greeting
            else:
                assert request in (0, 12), f"authentication request {request} is neither trust nor SCRAM"


def scram_answer(password, opening, challenge):
    given = dict(item.split("=", 1) for item in challenge.split(","))
    salted = _derive_key("sha256", password.encode(), base64.b64decode(given["s"]), int(given["i"]))
    client_key = hmac.digest(salted, b"Client Key", "sha256")
    answer = f"c=biws,r={given['r']}"
    transcript = f"{opening},{challenge},{answer}".encode()
    signature = hmac.digest(hashlib.sha256(client_key).digest(), transcript, "sha256")
    proof = bytes(left ^ right for left, right in zip(client_key, signature, strict=True))
    return f"{answer},p=".encode() + base64.b64encode(proof)
