"""Turn a query's text into commands, and refuse those that the user may not give."""

from __future__ import annotations

import logging
import re
from collections.abc import Awaitable, Callable, Iterable

from pgherd.admin.protocol import Command, CommandError, Row
from pgherd.admin.tables import TABLES
from pgherd.admin.view import View
from pgherd.config.base import NAME_BYTES
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.control.actions import Actions
from pgherd.errors import PgherdError, SettingsError
from pgherd.journal import acting_as

log = logging.getLogger("pgherd.admin")

_TOKEN = re.compile(
    r"""\s+ | --[^\n]* | /\*.*?(?:\*/|\Z)
        | (?P<word> "(?:[^"]|"")*" | '(?:[^']|'')*' | ; | [^\s;"']+ | ["'] )""",
    re.VERBOSE | re.DOTALL,
)
_HELP = (
    *(f"SHOW {name}" for name in TABLES),
    *("PAUSE [db]", "RESUME [db]", "RECONNECT [db]", "KILL [db]", "KILL_CLIENT id"),
    *("DISABLE db", "ENABLE db", "RELOAD"),
)

# What drivers send of their own accord; none of it means anything here.
_IGNORED_VERBS = ("BEGIN", "COMMIT", "ROLLBACK")
_IGNORED_SETTINGS = ("application_name", "client_encoding", "datestyle", "extra_float_digits", "timezone")

Reload = Callable[[], Awaitable[object]]


class Commands:
    """Those of one user. The lists of users are read as each command runs, since a reload may change them."""

    def __init__(self, view: View, actions: Actions, reload: Reload, user: str) -> None:
        self._actions = actions
        self._reload = reload
        self._view = view
        self._user = user

    def parse(self, text: str) -> list[Command]:
        statements: list[list[str]] = [[]]
        for token in _TOKEN.finditer(text):
            if token["word"] == ";":
                statements.append([])
            elif token["word"]:
                statements[-1].append(token["word"])
        return [self._command(words[0].upper(), words[1:]) for words in statements if words]

    def _command(self, verb: str, arguments: list[str]) -> Command:
        if verb == "SHOW" and len(arguments) == 1:
            return self._show(arguments[0].upper())
        if verb == "RELOAD" and not arguments:
            return self._control(verb, self._reload)
        if verb in ("PAUSE", "RESUME", "RECONNECT", "KILL") and len(arguments) <= 1:
            database = self._database(verb, arguments[0]) if arguments else None
            return self._control(verb, lambda: getattr(self._actions, verb.lower())(database))
        if verb in ("DISABLE", "ENABLE") and len(arguments) == 1:
            name = self._database(verb, arguments[0])
            return self._control(verb, lambda: getattr(self._actions, verb.lower())("database", name))
        if verb == "KILL_CLIENT" and len(arguments) == 1 and re.fullmatch("[0-9]{1,19}", arguments[0]):
            return self._control(verb, lambda: self._actions.disconnect_client(int(arguments[0])))
        if verb in _IGNORED_VERBS:
            return Command(verb, _nothing)
        if verb == "SET" and arguments and arguments[0].partition("=")[0].lower() in _IGNORED_SETTINGS:
            return Command(verb, _nothing)
        if verb == "SET":
            raise CommandError("0A000", "the admin database changes no settings: use `pgherd set`")
        raise CommandError("42601", f"invalid command '{' '.join([verb, *arguments]):.80}', use SHOW HELP")

    def _database(self, verb: str, word: str) -> str:
        """What was done to a name can be undone after it has left the settings."""
        name, settings = _database_name(word), self._view.settings
        if not (settings.other_databases.allow or name in settings.databases or verb in ("RESUME", "ENABLE")):
            raise CommandError("3D000", f"no such database: {name}")
        return name

    def _show(self, name: str) -> Command:
        if name != "HELP" and name not in TABLES:
            raise CommandError("42601", f"invalid command 'SHOW {name:.80}', use SHOW HELP")

        async def run() -> Iterable[Row]:
            admin = self._view.settings.admin
            self._require(admin.users + admin.stats_users, "admin.users or admin.stats_users")
            return [{"command": line} for line in _HELP] if name == "HELP" else TABLES[name].rows(self._view)

        return Command("SHOW", run, {"command": str} if name == "HELP" else TABLES[name].columns)

    def _control(self, verb: str, action: Callable[[], Awaitable[object]]) -> Command:
        async def run() -> Iterable[Row]:
            self._require(self._view.settings.admin.users, "admin.users")
            log.info("%s by admin user %r", verb, self._user)
            try:
                with acting_as(f"admin user {self._user}"):
                    await action()
            except PgherdError as error:
                sqlstate = "F0000" if isinstance(error, SettingsError) else "55000"
                raise CommandError(sqlstate, str(error)) from None
            return ()

        return Command(verb, run)

    def _require(self, users: tuple[str, ...], key: str) -> None:
        if self._user not in users:
            raise CommandError("42501", f'admin access needed: "{self._user}" is not in {key}')


def _database_name(word: str) -> str:
    """As in PgBouncer, a name keeps its case even without quotes."""
    name = word[1:-1].replace('""', '"') if word.startswith('"') else word
    if not 0 < len(name.encode()) <= NAME_BYTES or word.startswith("'"):
        raise CommandError(
            "42602", f'expected a database name of 1 to {NAME_BYTES} bytes, bare or in "quotes"'
        )
    if name in RESERVED_DATABASES:
        raise CommandError("42602", "the admin database has no servers")
    return name


async def _nothing() -> Iterable[Row]:
    return ()
