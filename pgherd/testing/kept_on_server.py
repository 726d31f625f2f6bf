"""Templates that are kept between runs on a server that is not ours, each as a database and a role.

An advisory lock guards each. It gets its name only when it is complete, and its comment has the time of its
last use. A run works on a copy, so it may be dropped at any other time.
"""

import contextlib
import hmac
import warnings

import asyncpg

from pgherd.testing import cache
from pgherd.testing.administration import FAILURES, Administrator
from pgherd.testing.cache_key import digest_of
from pgherd.testing.databases import Databases

MAX_KEPT = 5
PREFIX = "pgherd_kept_"

IDENTITY = "SELECT version(), current_user::text, current_database()::text"
KEPT_DATABASES = f"""
SELECT datname::text FROM pg_database
WHERE datname ~ '^{PREFIX}[0-9a-f]+$' AND pg_get_userbyid(datdba) = current_user
ORDER BY shobj_description(oid, 'pg_database') DESC NULLS LAST
"""
WITH_ONLY_A_ROLE_LEFT = f"""
SELECT DISTINCT left(rolname, -4) FROM pg_roles r JOIN pg_auth_members ON roleid = r.oid
WHERE rolname ~ '^{PREFIX}[0-9a-f]+_app$' AND pg_get_userbyid(member) = current_user
    AND left(rolname, -4) NOT IN (SELECT datname FROM pg_database)
"""
NOW = "SELECT to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')"


class KeptOnServer:
    """After a `restore` that finds nothing, other runs wait for `keep` or `close`."""

    def __init__(self, databases: Databases, digest: str) -> None:
        self._databases = databases
        self._digest = digest
        self._name = ""
        self._administrator = Administrator(databases.dsn_of(None), databases.prefix)

    def restore(self) -> bool:
        try:
            secret = cache.secret()
        except OSError as error:
            warnings.warn(f"pgherd cannot keep the template (see PGHERD_CACHE_DIR): {error}", stacklevel=1)
            return False
        return self._databases.run(self._restore(secret))

    def keep(self) -> None:
        if self._name:
            self._databases.run(self._keep())
        self.close()

    def close(self) -> None:
        self._databases.run(self._administrator.close())

    async def _restore(self, secret: str) -> bool:
        databases, fetch = self._databases, self._administrator.fetch
        # Runs that share the role must agree on its password, which the server cannot tell them.
        name = self._name = PREFIX + digest_of(self._digest, secret, *(await fetch(IDENTITY))[0])
        databases.role = f"{name}_app"
        databases.role_password = hmac.new(secret.encode(), name.encode(), "sha256").hexdigest()
        await fetch("SELECT pg_advisory_lock(hashtextextended($1, 0))", name)
        if not await fetch("SELECT FROM pg_database WHERE datname = $1", name):
            return False
        await self._note_use(name)
        await self._administrator.copy_database(databases.template, name)
        return True

    async def _keep(self) -> None:
        draft = f"{self._databases.prefix}draft"
        await self._administrator.copy_database(draft, self._databases.template)
        await self._administrator.fetch(f"ALTER DATABASE {draft} ALLOW_CONNECTIONS false")
        await self._note_use(draft)
        with contextlib.suppress(asyncpg.DuplicateDatabaseError):  # the lock was lost with its connection
            await self._administrator.fetch(f"ALTER DATABASE {draft} RENAME TO {self._name}")
        with contextlib.suppress(*FAILURES):
            await trim(self._administrator)

    async def _note_use(self, name: str) -> None:
        ((now,),) = await self._administrator.fetch(NOW)
        await self._administrator.fetch(f"COMMENT ON DATABASE {name} IS 'A template of pgherd, used {now}'")


async def kept_templates(administrator: Administrator) -> list[str]:
    """This user's, the most recently used first."""
    return [name for (name,) in await administrator.fetch(KEPT_DATABASES)]


async def trim(administrator: Administrator, most: int = MAX_KEPT) -> None:
    """Drop the templates past the limit, and the roles that are left without one."""

    async def is_unused(name: str) -> bool:
        return bool(
            await administrator.fetch("SELECT WHERE pg_try_advisory_lock(hashtextextended($1, 0))", name)
        )

    for name in (await kept_templates(administrator))[most:]:
        if await is_unused(name):
            await administrator.drop_database(name)
    for (name,) in await administrator.fetch(WITH_ONLY_A_ROLE_LEFT):
        if await is_unused(name):
            with contextlib.suppress(asyncpg.DependentObjectsStillExistError):  # in a live run's copies
                await administrator.fetch(f"DROP ROLE IF EXISTS {name}_app")
    await administrator.fetch("SELECT pg_advisory_unlock_all()")
