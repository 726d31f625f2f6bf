"""The `tls` section."""

from typing import Literal

from pgherd.config.base import FilePath, Section, setting


class TlsSettings(Section):
    """TLS toward clients."""

    cert_file: FilePath | None = setting(None, "The certificate chain, in PEM.", remote=False)
    key_file: FilePath | None = setting(None, "The certificate's private key, in PEM.", remote=False)
    mode: Literal["allow", "require", "disable"] = setting(
        "allow", "Whether clients may, must or must not use TLS.", remote=False
    )
