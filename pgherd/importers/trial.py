"""Load what an import has written, as `pgherd run` would, and find all that is wrong with it."""

import contextlib
import tomllib
from typing import Any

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
                translation.refuse(found, is_in_named_file=settings is not None)
            if sum(_drop(data, path) for path in paths) == 0:
                return
        else:
            if not translation.problems:
                _note_missing_passwords(translation, logins)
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
