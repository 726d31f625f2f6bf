"""Certificates and keys, read and tried here so that a worker is never given any that it cannot use."""

from __future__ import annotations

import contextlib
import hashlib
import ssl
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any

from pgherd.auth.files import Watched, read_text
from pgherd.base.linux import sealed_memory
from pgherd.base.text_files import BLANKS
from pgherd.cluster.connect import tls_context
from pgherd.config import Backend
from pgherd.config.backend import TlsFiles
from pgherd.config.tls import TlsSettings
from pgherd.errors import SettingsError
from pgherd.ipc.snapshot import Snapshot


@dataclass(frozen=True, repr=False)
class TlsMaterial:
    certificates: str = ""
    key: str = ""
    key_password: str = ""
    roots: str = ""
    system_roots: bool = False
    only_tls13: bool = False

    def fields(self, snapshot: Snapshot) -> dict[str, Any]:
        """As a `struct herd_tls_material`."""
        return {
            "id": int.from_bytes(hashlib.sha256(ascii(astuple(self)).encode()).digest()[:8]),
            "certificates": snapshot.text(self.certificates),
            "key": snapshot.text(self.key),
            "key_password": snapshot.text(self.key_password),
            "roots": snapshot.text(self.roots),
            "system_roots": self.system_roots,
            "only_tls13": self.only_tls13,
        }

    def context_toward(self, backend: Backend) -> ssl.SSLContext:
        """For the supervisor's own connections."""
        with contextlib.ExitStack() as stack:
            roots, chain, key = (
                stack.enter_context(_as_file(text)) if text else None
                for text in (self.roots, self.certificates, self.key)
            )
            revoked: tuple[str, ...] = (roots,) if roots and "X509 CRL-----" in self.roots else ()
            return tls_context(
                backend, TlsFiles("system" if self.system_roots else roots, revoked, chain, key)
            )


def _read_pem(path: str | None, label: str, key: str) -> str:
    if path is None:
        return ""
    lines = [stripped for line in read_text(path, key).split("\n") if (stripped := line.strip(BLANKS))]
    if not any(line.startswith("-----BEGIN") and label in line for line in lines):
        raise SettingsError.at(key, f"{path} holds no {label.lower()} in PEM format")
    # The old form of an encrypted key needs the empty line after its headers.
    return "".join(line + ("\n\n" if line.startswith("DEK-Info:") else "\n") for line in lines)


@contextlib.contextmanager
def _as_file(text: str) -> Iterator[str]:
    """The ssl module reads only files, and the real ones may have changed again."""
    with open(sealed_memory("pgherd-pem", text.encode(errors="surrogateescape")), "rb") as memory:
        yield f"/proc/self/fd/{memory.fileno()}"


def _reason(error: ssl.SSLError, otherwise: str) -> str:
    return (error.reason or "").lower().replace("_", " ") or otherwise


def _try_out(material: TlsMaterial, identity_key: str, roots_key: str) -> TlsMaterial:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        if material.certificates:
            with _as_file(material.certificates) as chain, _as_file(material.key) as private_key:
                context.load_cert_chain(chain, private_key, password=material.key_password)
    except ssl.SSLError as error:
        reason = _reason(error, "one is damaged, or the key's pass phrase is missing or wrong")
        raise SettingsError.at(
            identity_key, f"the certificate and its key cannot be used: {reason}"
        ) from None
    try:
        if material.roots:
            with _as_file(material.roots) as roots:
                context.load_verify_locations(roots)
    except ssl.SSLError as error:
        reason = _reason(error, "a file is damaged")
        raise SettingsError.at(roots_key, f"the root certificates cannot be used: {reason}") from None
    return material


def toward_clients(tls: TlsSettings) -> Watched[TlsMaterial]:
    def load() -> TlsMaterial:
        material = TlsMaterial(
            certificates=_read_pem(tls.cert_file, "CERTIFICATE", "tls.cert_file"),
            key=_read_pem(tls.key_file or tls.cert_file, "PRIVATE KEY", "tls.key_file"),
            key_password=tls.key_password.get_secret_value() if tls.key_password else "",
            roots=_read_pem(tls.ca_file, "CERTIFICATE", "tls.ca_file")
            + _read_pem(tls.crl_file, "CRL", "tls.crl_file"),
            only_tls13=tls.min_version == "1.3",
        )
        return _try_out(material, "tls.cert_file", "tls.ca_file")

    if not tls.is_enabled:
        return Watched(TlsMaterial, [])
    return Watched(load, [tls.cert_file, tls.key_file, tls.ca_file, tls.crl_file])


def toward_server(backend: Backend) -> Watched[TlsMaterial]:
    if backend.is_unix or backend.sslmode == "disable":
        return Watched(TlsMaterial, [])
    roots, revoked, chain, private_key = backend.find_tls_files()
    if uses_system := roots == "system":
        roots = None
    if backend.sslmode.startswith("verify") and not roots and not uses_system:
        raise SettingsError.at(
            "backends", f'{backend.name}: sslmode={backend.sslmode} needs sslrootcert, a file or "system"'
        )

    def load() -> TlsMaterial:
        lists = [_read_pem(path, "CRL", "backends") for path in backend.find_tls_files().revoked]
        material = TlsMaterial(
            certificates=_read_pem(chain, "CERTIFICATE", "backends"),
            key=_read_pem(private_key, "PRIVATE KEY", "backends"),
            key_password=backend.sslpassword or "",
            roots=_read_pem(roots, "CERTIFICATE", "backends") + "".join(lists),
            system_roots=uses_system,
            only_tls13=backend.ssl_min_protocol_version == "TLSv1.3",
        )
        return _try_out(material, "backends", "backends")

    return Watched(load, [roots, *revoked, backend.sslcrldir, chain, private_key])
