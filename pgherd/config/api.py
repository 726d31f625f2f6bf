"""The `api` section."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, SecretStr, model_validator

from pgherd.config.base import FilePath, Port, Secret, Section, TextList, setting
from pgherd.errors import SettingsError

TOKEN_PATTERN = re.compile("[!-~]{1,4096}")


def _check_token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not TOKEN_PATTERN.fullmatch(text):
        raise ValueError("must be 1 to 4096 printable ASCII characters, without spaces")
    return SecretStr(text)


def _check_host(host: str) -> str:
    host = host.strip().lower().removeprefix("[").removesuffix("]")
    if not re.fullmatch(r"[a-z0-9_.:%-]{1,253}", host):
        raise ValueError("must be one host name or address; 0.0.0.0 or :: serves on all")
    return host


def _check_host_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,253}", name):
            raise ValueError(f"{name!r} is not a host name: leave out the scheme and the port")
    return tuple(name.lower().removesuffix(".") for name in names)


Token = Annotated[Secret, AfterValidator(_check_token)]


class ApiSettings(Section):
    """The REST API and the console."""

    host: Annotated[str, AfterValidator(_check_host)] = setting(
        "127.0.0.1", "The address to serve on.", live=False
    )
    port: Port = setting(6480, "The TCP port; 0 takes any free one.", live=False)
    token: Token | None = setting(None, "The bearer token; by default one is generated.", remote=False)
    token_file: FilePath | None = setting(None, "A file that holds the token.", remote=False)
    read_token: Token | None = setting(None, "A second token, which can look but not change.", remote=False)
    read_token_file: FilePath | None = setting(None, "A file that holds the read-only token.", remote=False)
    cert_file: FilePath | None = setting(None, "A certificate chain, in PEM, to serve HTTPS.", remote=False)
    key_file: FilePath | None = setting(None, "Its private key, unless `cert_file` holds it.", remote=False)
    allow_plain_http: bool = setting(
        False, "Serve beyond loopback without HTTPS, so that tokens travel in clear.", remote=False
    )
    allowed_hosts: Annotated[TextList, AfterValidator(_check_host_names)] = setting(
        (), "Names by which the API is reached, besides `host`, `localhost` and addresses.", remote=False
    )

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for name in ("token", "read_token"):
            if getattr(self, name) and getattr(self, f"{name}_file"):
                raise SettingsError.at(f"{name}_file", f"cannot be set together with api.{name}")
        if self.key_file and not self.cert_file:
            raise SettingsError.at("key_file", "needs api.cert_file")
        if not (self.is_loopback or self.cert_file or self.allow_plain_http):
            message = "is not loopback, so it needs api.cert_file for HTTPS, or api.allow_plain_http = true"
            raise SettingsError.at("host", message)
        return self
