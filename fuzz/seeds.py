"""Valid inputs, from which the fuzzer finds its way to the invalid ones."""

import base64
import hashlib
import hmac
import struct
from collections.abc import Iterator

from fuzz.snapshots import ITERATIONS, PASSWORD, RELAY_POOLS, SALT, scram_keys
from tests.support import messages
from tests.support.messages import (
    GSS_REQUEST,
    PROTOCOL_3_2,
    SSL_REQUEST,
    cancel_request,
    frame,
    startup,
    terminated,
)

NONCE = b"A" * 24  # the rig's random bytes are zeros
PROXY_HEADERS = [
    b"PROXY TCP4 127.0.0.1 192.0.2.2 4000 6432\r\n",
    b"PROXY TCP6 2001:db8::1 2001:db8::2 4000 6432\r\n",
    b"PROXY UNKNOWN\r\n",
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + bytes(range(12)),
    b"\r\n\r\n\0\r\nQUIT\n\x21\x21\0\x28" + bytes(range(40)),
    b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0",
]
RICH_STARTUP = {
    "user": "trusted",
    "database": "small",
    "options": r"-c a=b\ c --d-e=f -cg=h -e -S 64 --",
    "_pq_.wish": "1",
    "application_name": "x",
}
STATEMENTS = [
    "SET search_path = a, 'b'; RESET ALL; SET LOCAL x.y TO DEFAULT; SET TIME ZONE LOCAL; SET ROLE r",
    "SET SESSION AUTHORIZATION x; SET NAMES 'UTF8'; SET SCHEMA 's'; SET XML OPTION DOCUMENT; RESET x",
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY; SET CONSTRAINTS ALL DEFERRED",
    "select set_config('a.b', $1, true), pg_catalog.set_config($2, NULL, false), pg_advisory_lock(1)",
    "LISTEN a; UNLISTEN *; DISCARD ALL; DEALLOCATE ALL; DEALLOCATE PREPARE p; CLOSE c; CALL p()",
    "CREATE TEMP TABLE t AS EXECUTE p; SELECT 1 INTO pg_temp.t; DROP DATABASE d",
    "UPDATE pg_settings SET a = 1; PREPARE p AS TABLE t; EXPLAIN EXECUTE p",
    "DECLARE c CURSOR WITH HOLD FOR SELECT nextval('s'), currval('s')",
    "DO $a$ BEGIN EXECUTE 'SET a = ''b'''; PERFORM set_config(x, E'\\x41\\'', false); END $a$",
    "select /* a /* b */ */ U&\"\\0041\" UESCAPE '!', B'1', 1.5e3, \"é\"\"\" -- c\n, 'a'\n'b'",
]


def error(sqlstate: str, severity: str = "FATAL") -> bytes:
    return frame("E", terminated(f"S{severity}", f"V{severity}", f"C{sqlstate}", "Man old text", "Hh", ""))


def request(code: int, data: bytes = b"") -> bytes:
    return frame("R", code.to_bytes(4), data)


def move(verb: int, data: bytes = b"", argument: int = 0) -> bytes:
    """See fuzz/rig.h."""
    return struct.pack("!BH", argument << 3 | verb, len(data)) + data


def scram_exchange() -> list[bytes]:
    opening = b"n=,r=" + NONCE
    challenge = b"r=%s,s=%s,i=%d" % (NONCE * 2, base64.b64encode(SALT), ITERATIONS)
    answer = b"c=biws,r=" + NONCE * 2
    transcript = b",".join([opening, challenge, answer])
    client_key, server_key = scram_keys()
    signature = hmac.digest(hashlib.sha256(client_key).digest(), transcript, "sha256")
    proof = bytes(left ^ right for left, right in zip(client_key, signature, strict=True))
    verifier = hmac.digest(server_key, transcript, "sha256")
    return [
        b"n,," + opening,
        challenge,
        answer + b",p=" + base64.b64encode(proof),
        b"v=" + base64.b64encode(verifier),
    ]


def parsers() -> Iterator[bytes]:
    yield b"\0" + SSL_REQUEST
    yield from (
        b"\0" + startup(RICH_STARTUP | {"replication": kind})[8:] for kind in ("database", "on", "no")
    )
    yield from (b"\1" + header for header in PROXY_HEADERS)
    yield from (b"\2" + message for message in [*scram_exchange(), b"p=tls-server-end-point,,n=,r=a,x=y"])
    yield from (b"\3" + error("28P01")[5:], b"\3" + error("28P01"))


def lexer() -> Iterator[bytes]:
    for number, statement in enumerate(STATEMENTS):
        yield bytes([number, number]) + statement.encode()


def login() -> Iterator[bytes]:
    connects, client, _, dials, server, server_leaves, time_passes, pauses = range(8)
    first, challenge, proof, verifier = scram_exchange()
    scram = [frame("p", terminated("SCRAM-SHA-256"), len(first).to_bytes(4), first), frame("p", proof)]
    greeting = request(0) + frame("S", terminated("a", "b")) + frame("K", bytes(8)) + frame("Z", b"I")
    scram_server = [
        request(10, terminated("SCRAM-SHA-256", "")),
        request(11, challenge),
        request(12, verifier),
    ]

    def visit(peer: int, *packets: bytes) -> bytes:
        return move(connects, argument=peer) + b"".join(move(client, packet) for packet in packets)

    def serve(*packets: bytes) -> bytes:
        return b"".join(move(server, packet) for packet in packets)

    def md5_answer(user: str) -> bytes:
        secret = hashlib.md5((PASSWORD + user).encode()).hexdigest()
        return frame("p", terminated("md5" + hashlib.md5(secret.encode() + bytes(4)).hexdigest()))

    yield visit(1, GSS_REQUEST, SSL_REQUEST, startup(RICH_STARTUP, PROTOCOL_3_2))
    yield visit(0, startup({"user": "trusted", "replication": "true"})) + visit(
        0, startup({"user": "system"})
    )
    yield visit(1, SSL_REQUEST, cancel_request(bytes(36))) + visit(4, startup({"user": "a"}))
    yield from (visit(2, header, startup({"user": "trusted"})) for header in PROXY_HEADERS)
    for user in ("scram", "found", "super", "owner", "unknown"):
        yield visit(3, startup({"user": user, "database": "db"}), *scram)
    yield (
        visit(3, startup({"user": "found"}))
        + move(pauses)
        + move(time_passes, argument=11)
        + visit(3, startup({"user": "found"}))
        + move(time_passes, argument=11)
        + move(client, b"".join(scram))
    )
    for user in ("md5", "plain", "nobody"):
        yield visit(
            1, startup({"user": user, "database": "pgherd" if user == "plain" else "db"}), md5_answer(user)
        )
    offer = visit(1, startup({"user": "through"}), frame("p", terminated(PASSWORD)))
    yield offer + serve(*scram_server, greeting) + offer
    yield offer + serve(request(3), error("28P01"))
    for user in ("ticket", "directory", "group"):  # the first letter of a message chooses the decision
        for answers in ([b"2", b"3"], [b"3"], [b"1"], [b"0"]):
            yield visit(1, startup({"user": user}), *(frame("p", answer + b"\0") for answer in answers))
    for user in range(7):
        yield move(dials, argument=user) + serve(*scram_server, greeting)
        yield move(dials, argument=user) + serve(request(5, b"salt"), error("28P01"), request(3), greeting)
    yield move(dials, argument=7) + move(server_leaves)
    yield move(dials, argument=8) + serve(b"N", frame("N", terminated("Mm", "")), error("53300"))
    yield move(dials, argument=8) + serve(b"S", b"\x15\x03\x03\0\2\2\x28", greeting)
    yield move(dials, argument=16) + serve(error("28000"), b"N")
    yield move(dials, argument=24) + serve(*scram_server)


def _relay_stories() -> Iterator[bytes]:
    connects, client, leaves, answers, server, server_leaves, time_passes, operator = range(8)
    other, fails, idle, in_transaction = 1, 2, 8, 16

    def answer(*result: str, manner: int = idle) -> bytes:
        """By both servers; then to whatever the pooler asks next."""
        first = b"".join(move(answers, terminated(*result), manner | which) for which in (0, 1))
        return first + move(answers) + move(answers, argument=other)

    def say(*parts: bytes, by: int = 0) -> bytes:
        return move(client, b"".join(parts), by)

    def ask(sql: str, by: int = 0) -> bytes:
        return say(messages.query(sql.encode() + b" -- \xf1"), by=by)

    def probed(sql: str, tag: str, *row: str) -> bytes:
        return ask(sql) + move(answers, terminated(tag), idle) + answer("SELECT 1", *row)

    both = move(connects) + answer() + move(connects, terminated("application_name", "x"), other) + answer()
    turns = ask("SELECT 1") + ask("SELECT 2", other) + answer("SELECT 1", "1") * 2
    prepare = say(messages.parse("SELECT $1", "s"), messages.describe("s"), messages.SYNC) + answer()
    run = say(messages.run("s", 1), messages.SYNC)
    copy = ask("COPY t FROM STDIN") + move(server, frame("G", bytes(3))) + say(messages.copy_data("1\n"))
    news = frame("A", bytes(4), terminated("c", "p")) + frame("S", terminated("TimeZone", "UTC"))
    for story in [
        ask("BEGIN") + answer("BEGIN", manner=in_transaction) + turns + move(leaves) + answer("ROLLBACK"),
        prepare + turns + run + answer("SELECT 1", "1") + say(messages.close("s"), messages.SYNC) + answer(),
        prepare
        + move(server_leaves)
        + run
        + answer(manner=fails)
        + prepare
        + move(operator, argument=4)
        + run,
        prepare + probed("DEALLOCATE s", "DEALLOCATE") + prepare + ask("EXECUTE s") + answer("SELECT 0"),
        say(messages.extended("INSERT"), messages.FLUSH)
        + answer("INSERT 0 1")
        + say(messages.SYNC)
        + answer(),
        say(messages.extended("SELECT set_config($1, 'v', false)", "a.b"), messages.SYNC) + answer() * 2,
        probed("SET a.b = 1", "SET", "a.b", "1", "f") + turns + probed("RESET ALL", "RESET", "a.b", "", "f"),
        probed("LISTEN c", "LISTEN", "1") + move(server, news) + probed("DISCARD ALL", "DISCARD ALL"),
        probed("DO $$ $$", "DO") + probed("SELECT nextval('s')", "SELECT 1") + probed("SELECT lastval()", ""),
        copy + say(messages.SYNC, messages.COPY_DONE) + answer("COPY 1"),
        copy + move(server, error("22000", "ERROR") + frame("Z", b"I")) + say(messages.copy_fail("no")),
        say(messages.function_call(1, 2), messages.query("SELECT 1"), messages.TERMINATE) + move(leaves),
        ask("SELECT 1") + move(operator) + move(time_passes, argument=11) + answer(manner=fails),
        ask("SELECT 1") + move(server, error("57P01")) + move(server_leaves) + move(operator, argument=3),
        say(messages.query("SELECT '" + "x" * 18000 + "'")) + answer("SELECT 1"),
    ]:
        yield both + story + turns


def relay() -> Iterator[bytes]:
    for pool in range(len(RELAY_POOLS)):
        yield from (bytes([pool]) + story for story in _relay_stories())


SEEDS = {"parsers": parsers, "lexer": lexer, "login": login, "relay": relay}
