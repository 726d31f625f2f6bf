"""The method for a rule's options."""

from __future__ import annotations

from typing import Protocol

from pgherd.auth.methods.kerberos import KerberosMethod
from pgherd.auth.methods.pam import PamService
from pgherd.auth.methods.password import PasswordMethod
from pgherd.auth.outcome import Outcome
from pgherd.auth.rules.hosts import Hosts
from pgherd.auth.rules.matching import LoginRequest
from pgherd.auth.rules.options import KerberosOptions, LdapOptions, MethodOptions, OAuthOptions, PamOptions
from pgherd.component import RunTask
from pgherd.config.auth import AuthSettings


class Method(Protocol):
    async def check(self, request: LoginRequest, message: bytes, /) -> Outcome:
        """`message` is the client's password, or its first token. Raises UnavailableError."""


def make_method(options: MethodOptions, settings: AuthSettings, hosts: Hosts, run_task: RunTask) -> Method:
    """It blocks to import a library that is an extra."""
    match options:
        case LdapOptions():
            from pgherd.auth.methods.ldap import Directory

            return PasswordMethod("the directory", Directory(options, settings).judge, settings, run_task)
        case PamOptions():
            return PasswordMethod("PAM", PamService(options, settings, hosts).judge, settings, run_task)
        case KerberosOptions():
            return KerberosMethod(options, settings, run_task)
        case OAuthOptions():
            from pgherd.auth.methods.oauth import OAuthMethod

            return OAuthMethod(options, settings, run_task)
