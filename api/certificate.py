"""The certificate with which the API serves HTTPS."""

import re
import ssl
from pathlib import Path
from typing import NamedTuple

from pgherd.base.linux import sealed_memory
from pgherd.config.api import ApiSettings
from pgherd.errors import SettingsError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


class Certificate(NamedTuple):
    context: ssl.SSLContext
    pem: str | None  # the first of the chain, and never the key that its file may hold


def load_certificate(settings: ApiSettings) -> Certificate | None:
    if settings.cert_file is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Read once, so that what is announced is what is served.
        content = Path(settings.cert_file).read_bytes()
        with open(sealed_memory("pgherd-pem", content), "rb") as memory:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", settings.key_file, password="")
    except OSError as error:
        files = " and ".join(filter(None, (settings.cert_file, settings.key_file)))
        is_content = isinstance(error, ssl.SSLError)
        reason = "expected a certificate and its unencrypted key, in PEM" if is_content else error.strerror
        raise SettingsError.at("api.cert_file", f"cannot load {files}: {reason}") from None
    first = _CERTIFICATE.search(content)
    return Certificate(context, first[0].decode() if first else None)
