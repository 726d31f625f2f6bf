"""What a soak runs on: the cluster, the pooler, and the files and ports that its settings can name."""

import contextlib
import socket
import tempfile
from pathlib import Path

from tests.soak import choices
from tests.soak.census import Census
from tests.soak.cluster import DATABASE_OF, PASSWORD, Cluster
from tests.soak.deck import Deck
from tests.soak.pooler import Pooler
from tests.support.certificates import Authority
from tests.support.native import compile_library


class Site(contextlib.ExitStack):
    def __init__(self, journal, seed):
        super().__init__()
        self.journal = journal
        self.seed = seed
        self.cluster = self.pooler = None

    def prepare(self, extension):
        self.directory = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="pgherd-soak-"))
        ).resolve()
        self.port, self.other_port, self.api_port = (self._reserve_port() for _ in range(3))
        self.authority = Authority(self.directory, "soak")
        self.identity = self.authority.issue("localhost", "127.0.0.1")
        self.locked_identity = self.authority.issue("localhost", "127.0.0.1", pass_phrase=PASSWORD)
        self.plugin = str(compile_library(self.directory, "examples/accept_plugin/fewest_clients.c"))
        self.cluster = self.enter_context(Cluster())
        self.cluster.start(self.journal, self.identity)

        self.lasting, self.brief = choices.lasting(self), choices.brief(self)
        if forgotten := choices.forgotten(self.lasting, self.brief):
            raise LookupError(f"tests/soak/choices.py has no values for {', '.join(forgotten)}")
        self.lasting_deck = Deck(self.lasting, f"{self.seed} lasting")
        self.brief_deck = Deck(self.brief, f"{self.seed} brief")
        self.pooler = Pooler(self.journal, self.directory, extension, choices.first_settings(self))
        self.callback(self.pooler.kill_all)
        self.census = Census(self.journal, self.cluster.logs, self.pooler.settings)

    def _reserve_port(self):
        """Bound but never listening, so that no other run gets it while the pooler is down."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def file(self, name, text):
        path = self.directory / name
        path.touch(0o600)
        path.write_text(text)
        return str(path)

    def login(self, user):
        """In libpq's words."""
        place = {"host": "127.0.0.1", "port": self.port, "dbname": DATABASE_OF[user]}
        return place | {"user": user, "password": PASSWORD}

    def change(self, changes):
        """Over REST if that is allowed, and otherwise through the file."""
        self.journal.note(f"    {choices.shown(changes)}")
        self.census.allow(self.pooler.settings | changes)
        (self.pooler.patch if all(map(choices.is_for_rest, changes)) else self.pooler.reload)(changes)
        self.pooler.await_settings()

    @contextlib.contextmanager
    def changed(self, changes):
        before = {key: self.pooler.settings.get(key) for key in changes}
        self.change(changes)
        try:
            yield
        finally:
            self.journal.sleep(0)
            self.change(before)

    @contextlib.contextmanager
    def paused(self):
        """With no server connection left."""
        self.pooler.call("POST", "/v1/pause")
        try:
            yield
        finally:
            self.pooler.call("POST", "/v1/resume")
