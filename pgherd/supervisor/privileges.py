"""Giving up root."""

import os
import pwd

from pgherd.errors import PgherdError


def drop_privileges(user: str) -> None:
    """Become `user`, a name or a number, with that user's groups, for good."""
    try:
        account = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise PgherdError(f"--user: there is no user {user!r}") from None
    if os.getresuid() == (account.pw_uid,) * 3:
        return
    try:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setresgid(account.pw_gid, account.pw_gid, account.pw_gid)
        os.setresuid(account.pw_uid, account.pw_uid, account.pw_uid)
    except PermissionError:
        raise PgherdError(f"--user: only root can become {account.pw_name}") from None
    os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
