"""The accepting side of the system's GSSAPI library (RFC 2744), which PostgreSQL uses too. Calls block."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple

import cffi

from pgherd.auth.outcome import UnavailableError
from pgherd.base.names import from_bytes

LIBRARY = "libgssapi_krb5.so.2"

_DECLARATIONS = """
typedef struct { size_t length; char *value; } buffer;
typedef struct { const char *key; const char *value; } store_item;
typedef struct { uint32_t count; store_item *items; } store;
uint32_t gss_acquire_cred_from(uint32_t *minor, void *name, uint32_t seconds, void *mechanisms, int usage,
                               store *from, void **credential, void **actual, uint32_t *granted);
uint32_t gss_accept_sec_context(uint32_t *minor, void **context, void *credential, buffer *input,
                                void *bindings, void **client, void **mechanism, buffer *output,
                                uint32_t *flags, uint32_t *seconds, void **delegated);
uint32_t gss_display_name(uint32_t *minor, void *name, buffer *text, void **type);
uint32_t gss_display_status(uint32_t *minor, uint32_t status, int type, void *mechanism, uint32_t *more,
                            buffer *text);
uint32_t gss_release_buffer(uint32_t *minor, buffer *);
uint32_t gss_release_name(uint32_t *minor, void **name);
uint32_t gss_release_cred(uint32_t *minor, void **credential);
uint32_t gss_delete_sec_context(uint32_t *minor, void **context, buffer *output);
"""
_COMPLETE, _CONTINUE_NEEDED = 0, 1
_GENERAL_CODE, _MECHANISM_CODE = 1, 2
_FOR_ACCEPTING = 2


class GssError(Exception):
    """The client's token is no good."""


class Step(NamedTuple):
    reply: bytes
    principal: str | None  # none until the client has shown who it is


@functools.cache
def _load() -> tuple[Any, Any]:
    ffi = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    try:
        return ffi, ffi.dlopen(LIBRARY)
    except OSError:
        raise UnavailableError(f"{LIBRARY} cannot be loaded: install MIT Kerberos's libraries") from None


class Acceptor:
    """One client's exchange. Raises UnavailableError if there is no key to accept with."""

    def __init__(self, keytab: str | None) -> None:
        self._ffi, self._gss = ffi, gss = _load()
        self._minor = minor = ffi.new("uint32_t *")
        self._credential = ffi.gc(ffi.new("void **"), lambda held: gss.gss_release_cred(minor, held))
        self._context = ffi.gc(
            ffi.new("void **"), lambda held: gss.gss_delete_sec_context(minor, held, ffi.NULL)
        )
        texts = [ffi.new("char[]", text) for text in (b"keytab", b"FILE:" + os.fsencode(keytab or ""))]
        item = ffi.new("store_item *", texts)
        store = ffi.new("store *", [1, item]) if keytab else ffi.NULL
        major = gss.gss_acquire_cred_from(
            minor, ffi.NULL, 0, ffi.NULL, _FOR_ACCEPTING, store, self._credential, ffi.NULL, ffi.NULL
        )
        if major != _COMPLETE:
            raise UnavailableError(f"auth.keytab_file cannot be used: {self._describe(major)}")

    def step(self, token: bytes) -> Step:
        """Raises GssError."""
        ffi, gss, none = self._ffi, self._gss, self._ffi.NULL
        content, client, output = ffi.from_buffer(token), ffi.new("void **"), ffi.new("buffer *")
        given = ffi.new("buffer *", [len(token), content])
        major = gss.gss_accept_sec_context(
            self._minor,
            self._context,
            self._credential[0],
            given,
            none,
            client,
            none,
            output,
            none,
            none,
            none,
        )
        try:
            if major not in (_COMPLETE, _CONTINUE_NEEDED):
                raise GssError(self._describe(major))
            principal = self._name_of(client[0]) if major == _COMPLETE else None
        finally:
            reply = self._take(output)
            gss.gss_release_name(self._minor, client)
        return Step(reply, principal)

    def _take(self, buffer: Any) -> bytes:
        content: bytes = self._ffi.unpack(buffer.value, buffer.length) if buffer.length else b""
        self._gss.gss_release_buffer(self._minor, buffer)
        return content

    def _name_of(self, name: Any) -> str:
        text = self._ffi.new("buffer *")
        if major := self._gss.gss_display_name(self._minor, name, text, self._ffi.NULL):
            raise GssError(self._describe(major))
        return from_bytes(self._take(text))

    def _describe(self, major: int) -> str:
        ffi, texts = self._ffi, []
        for code, kind in ((major, _GENERAL_CODE), (self._minor[0], _MECHANISM_CODE)):
            text = ffi.new("buffer *")
            self._gss.gss_display_status(self._minor, code, kind, ffi.NULL, ffi.new("uint32_t *"), text)
            texts.append(self._take(text).decode(errors="replace").rstrip("\0"))
        return ": ".join(filter(None, texts))
