"""Check a password with PAM. Its modules may hang, crash or be unsafe in threads, so they get a process."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from pgherd.auth.child import run_child
from pgherd.auth.outcome import Accepted, Outcome, Refused, UnavailableError
from pgherd.auth.rules.hosts import Hosts
from pgherd.auth.rules.matching import LoginRequest
from pgherd.auth.rules.options import PamOptions
from pgherd.config.auth import AuthSettings

_PROGRAM = str(Path(__file__).with_name("pam_child.py"))
_SUCCESS = "0"
# OPEN_ERR, SYMBOL_ERR, SERVICE_ERR, SYSTEM_ERR, BUF_ERR, AUTHINFO_UNAVAIL, ABORT and MODULE_UNKNOWN.
_OUTAGES = {"1", "2", "3", "4", "5", "9", "26", "28"}


class PamService:
    def __init__(self, options: PamOptions, settings: AuthSettings, hosts: Hosts) -> None:
        self._options = options
        self._timeout = settings.timeout
        self._hosts = hosts

    async def judge(self, request: LoginRequest, password: bytes) -> Outcome:
        service, host = self._options.service, request.address
        name = await self._hosts.name_of(host) if host and self._options.uses_host_name else None
        command = [sys.executable, "-P", _PROGRAM, service, request.user, name or str(host or "")]
        try:
            child = await run_child(command, self._timeout, given=password)
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"the PAM service {service} did not answer within auth.timeout") from None
        except OSError as error:
            raise UnavailableError(f"no process could be started for PAM: {error.strerror}") from None
        code, _, text = child.output.decode(errors="replace").strip().partition(" ")
        if code == _SUCCESS:
            return Accepted()
        if not code or code in _OUTAGES:
            raise UnavailableError(f"the PAM service {service} failed: {text or child.complaint}")
        return Refused(text)
