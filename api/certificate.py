"""The certificate with which the API serves HTTPS."""

import ssl

from pgherd.config.api import ApiSettings
from pgherd.errors import SettingsError


def load_certificate(settings: ApiSettings) -> ssl.SSLContext | None:
    if settings.cert_file is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password at all, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        files = " and ".join(filter(None, (settings.cert_file, settings.key_file)))
        is_content = isinstance(error, ssl.SSLError)
        reason = "expected a certificate and its unencrypted key, in PEM" if is_content else error.strerror
        raise SettingsError.at("api.cert_file", f"cannot load {files}: {reason}") from None
    return context
