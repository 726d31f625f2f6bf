"""The `tls` section."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from pgherd.config.base import FilePath, Secret, Section, setting
from pgherd.errors import SettingsError


class TlsSettings(Section):
    """TLS toward clients. Its files are read again when they change."""

    cert_file: FilePath | None = setting(None, "The certificate chain, in PEM.", remote=False)
    key_file: FilePath | None = setting(
        None, "The certificate's private key, in PEM, unless it is in `cert_file`.", remote=False
    )
    key_password: Secret | None = setting(None, "The pass phrase of an encrypted key.", remote=False)
    ca_file: FilePath | None = setting(
        None, "The authorities that may sign clients' certificates, in PEM.", remote=False
    )
    crl_file: FilePath | None = setting(None, "Their lists of revoked certificates, in PEM.", remote=False)
    mode: Literal["allow", "require", "disable"] = setting(
        "allow", "Whether TCP clients may, must or must not use TLS.", remote=False
    )
    min_version: Annotated[Literal["1.2", "1.3"], BeforeValidator(str)] = setting(
        "1.2", "The oldest version of TLS that a client may use.", remote=False
    )

    @property
    def is_enabled(self) -> bool:
        return self.cert_file is not None and self.mode != "disable"

    @property
    def verifies_clients(self) -> bool:
        return self.is_enabled and self.ca_file is not None

    @model_validator(mode="after")
    def _check_files_have_a_use(self) -> Self:
        if self.cert_file is None and self.mode == "require":
            raise SettingsError.at("cert_file", 'must be set, since tls.mode is "require"')
        if self.cert_file is None and self.mode != "disable" and (self.key_file or self.ca_file):
            raise SettingsError.at("cert_file", "must be set, since there is a tls.key_file or tls.ca_file")
        if self.crl_file and not self.ca_file:
            raise SettingsError.at("ca_file", "must be set, since there is a tls.crl_file")
        return self
