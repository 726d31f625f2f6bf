"""What one worker has learnt from a client or a server, kept for the others."""

from __future__ import annotations

import base64
import time
from typing import Any

from pgherd._native import ffi, lib
from pgherd.base.bounded_dict import BoundedDict
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record


class KeyCache:
    def __init__(self) -> None:
        # By realm and user: a `struct herd_keys`, and a password or nothing.
        self._keys: BoundedDict[tuple[int, bytes], tuple[Any, bytes]] = BoundedDict()
        # By realm, database and user: when it expires, and the digest of the password.
        self._accepted: BoundedDict[tuple[int, bytes, bytes], tuple[int, bytes]] = BoundedDict()

    def take_keys(self, _: Process | None, record: Record) -> None:
        news = record.read("struct herd_keys")
        if news.salt.size > lib.HERD_SALT_MAX or len(record.tail) >= lib.HERD_PASSWORD_MAX:
            return
        for realm in {news.realm, news.realm & ~lib.HERD_REALM_UNTRUSTED}:
            copy = record.read("struct herd_keys")
            copy.realm = realm
            is_known = (realm, ffi.string(news.user)) in self._keys
            if not (is_known and record.type == lib.HERD_LOGIN_KEYS_OFFERED):
                self._file(copy, record.tail)

    def _file(self, news: Any, new_password: bytes) -> None:
        owner = news.realm, ffi.string(news.user)
        known, password = self._keys.get(owner, (news, b""))
        if known.has_scram and not news.has_scram:
            for field in ("has_scram", "salt", "client_key", "server_key"):
                setattr(news, field, getattr(known, field))
        if known.has_md5 and not news.has_md5:
            news.has_md5, news.md5 = known.has_md5, known.md5
        self._keys[owner] = news, new_password or password

    def carry_keys(self, user: bytes, source: int, target: int, *, replace: bool) -> None:
        """From one realm to another, for the backends that may be given stored secrets and no others."""
        source, target = (realm & ~lib.HERD_REALM_UNTRUSTED for realm in (source, target))
        if (source, user) in self._keys and (replace or (target, user) not in self._keys):
            keys, password = self._keys[source, user]
            copy = ffi.new("struct herd_keys *", keys[0])
            copy.realm = target
            self._keys[target, user] = copy, password

    def give_keys(self, worker: Process, record: Record) -> None:
        question = record.read("struct herd_keys")
        keys, password = self._keys.get((question.realm, ffi.string(question.user)), (question, b""))
        keys.ticket = question.ticket
        worker.send(lib.HERD_LOGIN_KEYS, keys, password)

    def note_acceptance(self, realm: int, names: Any, expires_ns: int, digest: bytes) -> None:
        self._accepted[realm, ffi.string(names.database), ffi.string(names.user)] = expires_ns, digest

    def forget_acceptances(self) -> None:
        self._accepted.clear()

    def recall_acceptance(self, realm: int, names: Any) -> dict[str, Any]:
        """As the fields of a `struct herd_role`."""
        key = realm, ffi.string(names.database), ffi.string(names.user)
        expires_ns, digest = self._accepted.get(key, (0, b""))
        if expires_ns <= time.monotonic_ns():
            return {"status": lib.HERD_ROLE_UNKNOWN}
        return {"status": lib.HERD_ROLE_FOUND, "expires_ns": expires_ns, "password_digest": digest}

    def export(self) -> list[list[str]]:
        return [
            [base64.b64encode(part).decode() for part in (bytes(ffi.buffer(keys)), password)]
            for keys, password in self._keys.values()
        ]

    def restore(self, exported: list[list[str]]) -> None:
        for keys, password in exported:
            self.take_keys(None, Record(0, base64.b64decode(keys), base64.b64decode(password)))
