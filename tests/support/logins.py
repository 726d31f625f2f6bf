"""Making secrets, and trying to log in."""

import base64
import hashlib
import hmac
import os
import socket

import psycopg
from psycopg.conninfo import make_conninfo

from tests.support.raw import RawClient
from tests.support.waiting import PATIENCE_SECONDS

PASSWORD = "open sesame"


def scram_secret(password=PASSWORD, iterations=8):
    """With few iterations, so that clients derive their keys quickly."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, iterations)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored_key, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256${}:{}${}:{}".format(
        iterations, *(base64.b64encode(part).decode() for part in parts)
    )


def md5_secret(user, password=PASSWORD):
    return "md5" + hashlib.md5((password + user).encode()).hexdigest()


def conninfo(target, user, password=PASSWORD, **options):
    """`target` is a pooler or a server."""
    given = {"host": "127.0.0.1", "port": target.port, "dbname": "postgres", "sslmode": "disable"}
    return make_conninfo(**given | {"user": user, "password": password, "gssencmode": "disable"} | options)


def connect(target, user, password=PASSWORD, **options):
    return psycopg.connect(conninfo(target, user, password, **options), autocommit=True)


def attempt(target, user, password=PASSWORD, *, sql="SELECT session_user", **options):
    """What `sql` gives, or else the text of the error."""
    try:
        with connect(target, user, password, **options) as connection:
            return connection.execute(sql).fetchone()[0]
    except psycopg.Error as error:
        return str(error)


def raw(target, user, password=PASSWORD, database="postgres", **options):
    return RawClient(f"postgresql://{user}:{password}@127.0.0.1:{target.port}/{database}", **options)


class Stranger(RawClient):
    """A connection that has sent nothing. `secure` is an SSL context's wrap_socket, or the like."""

    def __init__(self, target):
        self.address = "127.0.0.1", target.port
        self.timeout = PATIENCE_SECONDS
        self.parameters = {}
        self._use(socket.create_connection(self.address, self.timeout))

    def _use(self, connection):
        self.socket = connection
        self.stream = connection.makefile("rb")

    def start_tls(self, context):
        self.stream.close()
        self._use(context.wrap_socket(self.socket, server_hostname="localhost"))

    def close(self):
        self.vanish()
