"""Giving up root."""

import os
import pwd

from pgherd.auth.child import variables_of
from pgherd.errors import PgherdError


def find_account(user: str) -> pwd.struct_passwd:
    """`user` is a name or a number."""
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise PgherdError(f"--user: there is no user {user!r}") from None


def drop_privileges(user: str) -> None:
    """Become `user`, with that user's groups, for good."""
    account = find_account(user)
    if os.getresuid() == (account.pw_uid,) * 3:
        return
    try:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setresgid(account.pw_gid, account.pw_gid, account.pw_gid)
        os.setresuid(account.pw_uid, account.pw_uid, account.pw_uid)
    except PermissionError:
        raise PgherdError(f"--user: only root can become {account.pw_name}") from None
    os.environ.update(variables_of(account))
