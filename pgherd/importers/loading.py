"""Load what an import has written, as `pgherd run` would, and find all that is wrong with it."""

import contextlib
import tomllib
from typing import Any

from pgherd._native import lib
from pgherd.auth.login_data import LoginData, check_files
from pgherd.config import Settings, validate
from pgherd.config.keys import KeyPath, parse_key
from pgherd.errors import Problem, SettingsError
from pgherd.importers.notes import Weight
from pgherd.importers.translation import Translation


def try_loading(translation: Translation) -> None:
    """Loading stops at the first file that is wrong, so it is repeated without the settings at fault."""
    data = tomllib.loads(translation.toml())
    while True:
        settings: Settings | None = None
        try:
            settings = validate(data)
            logins = check_files(settings)
        except SettingsError as error:
            paths = [_path_of(problem) for problem in error.problems]
            for problem, path in zip(error.problems, paths, strict=True):
                found = Problem(problem.key, problem.message, translation.origin_of(path))
                translation.refuse(found, is_outside_the_file=settings is not None)
            if sum(_drop(data, path) for path in paths) == 0:
                return
        else:
            if not translation.problems:
                _note_missing_passwords(translation, logins)
                _note_methods(translation, logins)
            return


def _path_of(problem: Problem) -> KeyPath:
    with contextlib.suppress(ValueError):
        return parse_key(problem.key.partition("[")[0])
    return ()


def _drop(data: dict[str, Any], path: KeyPath) -> bool:
    if path[:1] == ("tls",):  # its settings need each other, and a method may need them
        _drop(data, ("auth", "method"))
        path = path[:1]
    for name in path[:-1]:
        data = data.get(name, {})
    return bool(path) and data.pop(path[-1], None) is not None


def _note_missing_passwords(translation: Translation, logins: LoginData) -> None:
    for backend in logins.settings.all_backends():
        if backend.is_unix or any(login.has_secret for login in logins.own_logins(backend)):
            continue
        remedy = (
            f"give the plain password of {backend.user} in its URL or ~/.pgpass, not a SCRAM secret"
            if backend.names_user
            else "name a user in its URL, and give its password there or in ~/.pgpass"
        )
        translation.note(
            None,
            f"pgherd logs in to {backend.name} to check it: unless it is trusted, {remedy}",
            Weight.TO_DO,
        )


def _note_methods(translation: Translation, logins: LoginData) -> None:
    """Where a method's name means something else here, or would let nobody in."""
    settings, methods = logins.settings, {rule.method for rule in logins.rules}
    if lib.HERD_AUTH_PASSTHROUGH in methods:
        text = "under a rule's `password`, PostgreSQL checks the password: for listed ones, say scram-sha-256"
        translation.note(None, text)
    if settings.auth.hba_file and any(
        rule.method == lib.HERD_AUTH_TRUST and "all" in rule.users.keywords for rule in logins.rules
    ):
        translation.note(None, "a rule that trusts all users admits every role, whether it is listed or not")
    in_clear = methods & {lib.HERD_AUTH_PASSTHROUGH, lib.HERD_AUTH_LDAP, lib.HERD_AUTH_PAM}
    if in_clear and settings.tls.cert_file is None:
        text = "clients on other hosts may send a password in clear only over TLS: set tls.cert_file"
        translation.note(None, text, Weight.TO_DO)
    checks_secrets = methods <= {lib.HERD_AUTH_SCRAM, lib.HERD_AUTH_MD5, lib.HERD_AUTH_REJECT}
    if checks_secrets and not (settings.auth.lookup or logins.accounts.value):
        translation.note(None, "no user is listed, and none is looked up: list some", Weight.TO_DO)
