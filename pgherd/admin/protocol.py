"""The server's side of PostgreSQL's protocol, after authentication, for commands that take no parameters."""

import asyncio
import struct
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

MAX_MESSAGE_BYTES = 65536
MAX_STATEMENTS = 256  # prepared ones; and as many portals
WRITE_TIMEOUT = 60.0
ROWS_PER_WRITE = 500

_TEXT_OID = 25
_INT8_OID = 20

Value = str | int | None
Columns = Mapping[str, type[str] | type[int]]
Row = Mapping[str, Value]


class CommandError(Exception):
    """Ends the command; the client stays."""

    def __init__(self, sqlstate: str, message: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class _ViolationError(Exception):
    """Ends the connection."""


@dataclass(frozen=True)
class Command:
    tag: str
    run: Callable[[], Awaitable[Iterable[Row]]]  # a row may leave out a column: it is then 0 or NULL
    columns: Columns = field(default_factory=dict)


@dataclass(frozen=True)
class _Portal:
    command: Command | None
    formats: Sequence[int] = ()

    def is_binary(self, column: int) -> bool:
        formats = self.formats
        return bool(formats[column] if len(formats) > 1 else formats and formats[0])


class _Body:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._position:
            raise _ViolationError("invalid message format")
        self._position += size
        return self._data[self._position - size : self._position]

    def text(self) -> str:
        size = self._data.find(b"\0", self._position) - self._position
        return self.take(size + 1 if size >= 0 else -1)[:-1].decode(errors="replace")

    def number(self) -> int:
        return int.from_bytes(self.take(2))

    def numbers(self) -> list[int]:
        return [self.number() for _ in range(self.number())]


def _terminated(text: str) -> bytes:
    return text.replace("\0", "").encode(errors="replace") + b"\0"


class Conversation:
    """One client. `parse` turns a query's text into its commands, or raises CommandError."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        parse: Callable[[str], list[Command]],
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._parse = parse
        self._output = bytearray()
        self._statements: dict[str, _Portal] = {}
        self._portals: dict[str, _Portal] = {}
        self._skips_to_sync = False

    async def run(self, parameters: Mapping[str, str]) -> None:
        """Send the start-up response, and serve the client until it leaves."""
        for name, value in parameters.items():
            self._send(b"S", _terminated(name), _terminated(value))
        self._send(b"K", bytes(8))  # no key: there is nothing to cancel
        self._send(b"Z", b"I")
        try:
            while True:
                await self._flush()
                kind, size = struct.unpack("!cI", await self._reader.readexactly(5))
                if not 4 <= size <= MAX_MESSAGE_BYTES:
                    raise _ViolationError(f"a message may have at most {MAX_MESSAGE_BYTES} bytes")
                if kind == b"X":
                    return
                await self._answer(kind, _Body(await self._reader.readexactly(size - 4)))
        except _ViolationError as violation:
            self.end("08P01", str(violation))
        except TimeoutError:
            self._writer.transport.abort()  # close() would wait for ever for it to read
        except (asyncio.IncompleteReadError, OSError):
            pass

    def end(self, sqlstate: str, message: str) -> None:
        self._send_error("FATAL", sqlstate, message)
        if not self._writer.is_closing():
            self._writer.write(bytes(self._output))
        self._writer.close()

    async def _answer(self, kind: bytes, body: _Body) -> None:
        if self._skips_to_sync and kind != b"S":
            return
        self._skips_to_sync = False
        try:
            await self._dispatch(kind, body)
        except CommandError as error:
            self._send_error("ERROR", error.sqlstate, str(error))
            self._skips_to_sync = kind != b"Q"
        if kind in b"QS":
            self._portals.clear()
            self._send(b"Z", b"I")

    async def _dispatch(self, kind: bytes, body: _Body) -> None:
        match kind:
            case b"Q":
                await self._query(body.text())
            case b"P":
                self._prepare(body.text(), body.text())
            case b"B":
                self._bind(body)
            case b"D":
                self._describe(body.take(1), body.text())
            case b"E":
                await self._execute(self._find(b"P", body.text()))
            case b"C":
                self._named(body.take(1)).pop(body.text(), None)
                self._send(b"3")
            case b"S" | b"H":
                pass
            case _:
                raise _ViolationError(f"the admin database does not take messages of type {kind[0]}")

    async def _query(self, text: str) -> None:
        commands = self._parse(text)
        if not commands:
            self._send(b"I")
        for command in commands:
            portal = _Portal(command)
            if command.columns:
                self._send_description(portal)
            await self._execute(portal)
            await self._flush()  # one message may hold thousands

    def _prepare(self, name: str, text: str) -> None:
        commands = self._parse(text)
        if len(commands) > 1:
            raise CommandError("42601", "cannot insert multiple commands into a prepared statement")
        self._store(b"S", name, _Portal(commands[0] if commands else None))
        self._send(b"1")

    def _bind(self, body: _Body) -> None:
        name, command = body.text(), self._find(b"S", body.text()).command
        body.numbers()
        if body.number():
            raise CommandError("08P01", "commands of the admin database take no parameters")
        formats = body.numbers()
        if len(formats) > 1 and len(formats) != len(command.columns if command else ()):
            raise CommandError("08P01", "the number of result formats differs from that of the columns")
        self._store(b"P", name, _Portal(command, formats))
        self._send(b"2")

    def _describe(self, kind: bytes, name: str) -> None:
        portal = self._find(kind, name)
        if kind == b"S":
            self._send(b"t", bytes(2))
        self._send_description(portal)

    async def _execute(self, portal: _Portal) -> None:
        if portal.command is None:
            self._send(b"I")
            return
        for count, row in enumerate(await portal.command.run(), start=1):
            self._send_row(portal, portal.command.columns, row)
            if count % ROWS_PER_WRITE == 0:
                await self._flush()
        self._send(b"C", _terminated(portal.command.tag))

    def _named(self, kind: bytes) -> dict[str, _Portal]:
        return self._statements if kind == b"S" else self._portals

    def _find(self, kind: bytes, name: str) -> _Portal:
        if name not in self._named(kind):
            sqlstate, noun = ("26000", "prepared statement") if kind == b"S" else ("34000", "portal")
            raise CommandError(sqlstate, f'{noun} "{name}" does not exist')
        return self._named(kind)[name]

    def _store(self, kind: bytes, name: str, portal: _Portal) -> None:
        named = self._named(kind)
        if name not in named and len(named) >= MAX_STATEMENTS:
            raise CommandError("54000", f"the admin database keeps at most {MAX_STATEMENTS} statements")
        named[name] = portal

    def _send_description(self, portal: _Portal) -> None:
        if portal.command is None or not portal.command.columns:
            self._send(b"n")
            return
        fields = []
        for index, (name, kind) in enumerate(portal.command.columns.items()):
            oid, size = (_INT8_OID, 8) if kind is int else (_TEXT_OID, -1)
            layout = struct.pack("!IhIhih", 0, 0, oid, size, -1, portal.is_binary(index))
            fields.append(_terminated(name) + layout)
        self._send(b"T", len(fields).to_bytes(2), *fields)

    def _send_row(self, portal: _Portal, columns: Columns, row: Row) -> None:
        cells = []
        for index, (name, kind) in enumerate(columns.items()):
            value = row.get(name, 0 if kind is int else None)
            if value is None:
                cells.append(struct.pack("!i", -1))
                continue
            if isinstance(value, int) and kind is int and portal.is_binary(index):
                data = value.to_bytes(8, signed=True)
            else:
                data = _terminated(str(value))[:-1]
            cells.append(len(data).to_bytes(4) + data)
        self._send(b"D", len(cells).to_bytes(2), *cells)

    def _send_error(self, severity: str, sqlstate: str, message: str) -> None:
        fields = (f"S{severity}", f"V{severity}", f"C{sqlstate}", f"M{message}", "")
        self._send(b"E", *map(_terminated, fields))

    def _send(self, kind: bytes, *parts: bytes) -> None:
        body = b"".join(parts)
        self._output += kind + (len(body) + 4).to_bytes(4) + body

    async def _flush(self) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(bytes(self._output))
        self._output.clear()
        async with asyncio.timeout(WRITE_TIMEOUT):
            await self._writer.drain()
        await asyncio.sleep(0)  # neither a long listing nor a long pipeline may hold up the supervisor
