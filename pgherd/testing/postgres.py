"""A throwaway PostgreSQL: a private directory, a free port, a random password, and nothing left behind."""

import contextlib
import functools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from pgherd.base.linux import pidfd_open
from pgherd.testing.directories import PostgresError, is_reachable_by_server, server_account
from pgherd.testing.programs import Installation, find_installation, plain_environment

PATIENCE_SECONDS = 60
OUR_SETTINGS = b"\n# Added by pgherd:\n"
LONGEST_PARENT_PATH = 60  # the unix socket's whole path must fit in 107 bytes

# Under plain C, lower() and ILIKE know only ASCII.
LOCALE = "C.UTF-8" if any(Path("/usr/lib/locale", name).exists() for name in ("C.utf8", "C.UTF-8")) else "C"

DEFAULT_SETTINGS: dict[str, object] = {
    "fsync": "off",
    "full_page_writes": "off",
    "synchronous_commit": "off",
    "shared_buffers": "32MB",
    "max_connections": 300,
    # Kept in the data directory, so that even a SIGKILL leaves nothing in /dev/shm.
    "dynamic_shared_memory_type": "mmap",
}
DEFAULT_HBA = (
    "local all,replication all scram-sha-256",
    "host all,replication all 127.0.0.1/32 scram-sha-256",
    "host all,replication all ::1/128 scram-sha-256",
)


class Postgres:
    """A server that lasts from `start()` to `stop()`, or for a `with` block, or until this process dies.

    `settings` go into postgresql.conf, and `hba` lines before the default ones, which ask for SCRAM.
    `tls` is a certificate and its key; `files` are copied into the data directory under the given names.
    With `standby_of` it is a streaming copy of that server. `version` is a major one, and `download` lets it
    be fetched from conda-forge if it is not installed.
    """

    host = "127.0.0.1"
    user = "postgres"

    def __init__(
        self,
        *,
        settings: Mapping[str, object] | None = None,
        hba: Sequence[str] = (),
        tls: tuple[Path, Path] | None = None,
        files: Mapping[str, Path] | None = None,
        standby_of: "Postgres | None" = None,
        version: int | None = None,
        download: bool = False,
    ) -> None:
        self.password: str = standby_of.password if standby_of else secrets.token_hex(16)
        self.port = 0
        self.directory = Path()  # holds the unix socket, the log and data/
        self.settings = {"listen_addresses": self.host, **DEFAULT_SETTINGS, **(settings or {})}
        self._hba = [*hba, *DEFAULT_HBA]
        self._files = dict(files or {})
        if tls:
            self.settings["ssl"] = "on"
            self._files |= {"server.crt": tls[0], "server.key": tls[1]}
        self._primary = standby_of
        self.initdb_options: Sequence[str] = ()
        self._wanted = version, download
        self.copied_from: Path | None = None  # what `start_from` was last given
        self._account = server_account()
        self._process_group = 0
        self._postmaster: subprocess.Popen[bytes] | None = None
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @functools.cached_property
    def installation(self) -> Installation:
        return self._primary.installation if self._primary else find_installation(*self._wanted)

    def start(self) -> Self:
        if self._postmaster is not None:
            raise PostgresError("this PostgreSQL has already been started")
        self._start(self._copy_primary if self._primary else self._initialise)
        return self

    def start_from(self, saved: Path) -> None:
        """Start on a copy of what `copy_data_to` saved. A server that is running loses its own data."""
        self._start(lambda: self._copy_saved(saved))
        self.copied_from = saved

    def copy_data_to(self, target: Path) -> None:
        """The server is down meanwhile."""
        self.shut_down()
        try:
            self._run_as_ourselves("cp", "-a", "data", str(target))
        finally:
            self.start_up()

    def stop(self) -> None:
        """End the server and remove its files."""
        with self._cleanup:
            self._process_group = 0
            self.copied_from = None
            self.crash()

    def shut_down(self) -> None:
        """A fast shutdown. The data and the port are kept for `start_up()`."""
        self._end_postmaster(signal.SIGINT)

    def crash(self) -> None:
        """An immediate shutdown, after which `start_up()` goes through recovery."""
        self._end_postmaster(signal.SIGQUIT)

    def start_up(self) -> None:
        """Start a server that is down, and return once it accepts connections."""
        if self._postmaster is not None:
            return
        self._postmaster = self._spawn([self.installation.program("postgres"), "-D", "data"], self._account)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._is_ready():
            if self._postmaster.poll() is not None or time.monotonic() > deadline:
                self.crash()
                raise PostgresError(f"PostgreSQL did not start:\n{self.log()[-2000:]}")
            time.sleep(0.005)

    def restart(self) -> None:
        self.shut_down()
        self.start_up()

    def promote(self) -> None:
        self.sql("SELECT pg_promote()")

    @property
    def pid(self) -> int:
        if self._postmaster is None:
            raise PostgresError("this PostgreSQL is not running")
        return self._postmaster.pid

    @property
    def url(self) -> str:
        """The superuser's URL with no database, as `backends` wants it."""
        return self.dsn("").removesuffix("/")

    def dsn(self, database: str = "postgres", user: str | None = None, password: str | None = None) -> str:
        credentials = f"{quote(user or self.user, safe='')}:{quote(password or self.password, safe='')}"
        return f"postgresql://{credentials}@{self.host}:{self.port}/{quote(database, safe='')}"

    def sql(self, statement: str, *arguments: object, database: str = "postgres") -> list[tuple[Any, ...]]:
        """The rows of one statement, run as the superuser on a connection of its own."""
        # Not at the top: `pgherd exec` has the server start while these are loading.
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        import asyncpg

        async def fetch() -> list[tuple[Any, ...]]:
            connection = await asyncpg.connect(self.dsn(database), ssl="prefer")
            try:
                return [tuple(row) for row in await connection.fetch(statement, *arguments)]
            finally:
                await connection.close()

        # On another thread, because this one may be running an event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, fetch()).result()

    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def _start(self, make_data: Callable[[], None]) -> None:
        self.installation  # noqa: B018 - a download or a refusal comes before anything is made
        try:
            self.crash()
            if not self._process_group:
                self._make_directory()
                self._reserve_port()
            shutil.rmtree(self.directory / "data", ignore_errors=True)
            make_data()
            self._configure()
            self.start_up()
        except BaseException:
            self.stop()
            raise

    def _make_directory(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="pgherd-postgres-", dir=self._usable_parent()))
        self._cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
        own_pidfd = pidfd_open(os.getpid())
        try:
            janitor = subprocess.Popen(
                [
                    sys.executable,
                    "-IS",
                    Path(__file__).with_name("janitor.py"),
                    str(own_pidfd),
                    self.directory,
                ],
                pass_fds=[own_pidfd],
                process_group=0,
                env=plain_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        finally:
            os.close(own_pidfd)
        self._process_group = janitor.pid
        self._cleanup.callback(janitor.wait)
        self._cleanup.callback(os.killpg, janitor.pid, signal.SIGKILL)
        self._hand_over(self.directory)

    def _usable_parent(self) -> str:
        preferred = Path(tempfile.gettempdir()).resolve()
        is_usable = is_reachable_by_server(preferred) and len(bytes(preferred)) <= LONGEST_PARENT_PATH
        return str(preferred) if is_usable else "/tmp"

    def _reserve_port(self) -> None:
        # Bound but never listening: the server can bind the port too, and the kernel gives it to nobody
        # else, even while the server is down.
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((self.host, 0))
        self.port = holder.getsockname()[1]

    def _initialise(self) -> None:
        self._write("password", self.password.encode())
        self._run(
            "initdb",
            *("--no-sync", "--auth=scram-sha-256", "--pwfile=password", f"--username={self.user}"),
            *("--encoding=UTF8", f"--locale={LOCALE}", *self.initdb_options, "data"),
        )

    def _copy_primary(self) -> None:
        assert self._primary is not None
        source = f"host={self.host} port={self._primary.port} user={self.user}"
        self._run("pg_basebackup", "--no-sync", "-R", "--checkpoint=fast", "-d", source, "-D", "data")

    def _copy_saved(self, saved: Path) -> None:
        self._run_as_ourselves("cp", "-a", str(saved), "data")
        if self._account and saved.stat().st_uid != self._account.pw_uid:
            self._run_as_ourselves("chown", "-hR", f"{self._account.pw_uid}:{self._account.pw_gid}", "data")
        (self.directory / "data").chmod(0o700)
        file = self.directory / "data" / "postgresql.conf"
        file.write_bytes(file.read_bytes().partition(OUR_SETTINGS)[0])
        # Before it listens: the saved password may have been shown in an earlier run's output.
        statement = f"ALTER ROLE {self.user} PASSWORD '{self.password}'\n"
        options = ("-F", "--exit_on_error=on", "--shared_buffers=1MB", "--dynamic_shared_memory_type=mmap")
        self._run("postgres", "--single", "-D", "data", *options, "postgres", text=statement)

    def _configure(self) -> None:
        settings = {**self.settings, "port": self.port, "unix_socket_directories": self.directory}
        lines = "".join(f"{name} = '{_escaped(value)}'\n" for name, value in settings.items())
        with (self.directory / "data" / "postgresql.conf").open("ab") as file:
            file.write(OUR_SETTINGS + lines.encode())
        self._write("data/pg_hba.conf", "".join(f"{line}\n" for line in self._hba).encode())
        for name, path in self._files.items():
            self._write(f"data/{name}", Path(path).read_bytes())

    def _write(self, name: str, content: bytes) -> None:
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_bytes(content)
        self._hand_over(path)

    def _hand_over(self, path: Path) -> None:
        if self._account is not None:
            os.chown(path, self._account.pw_uid, self._account.pw_gid)

    def _run(self, name: str, *arguments: str, text: str = "") -> None:
        command = [self.installation.program(name), *arguments]
        self._wait_for(name, self._spawn(command, self._account, subprocess.PIPE), text)

    def _run_as_ourselves(self, name: str, *arguments: str) -> None:
        command = [shutil.which(name) or shutil.which(name, path=os.defpath) or name, *arguments]
        self._wait_for(name, self._spawn(command, None, subprocess.PIPE), "")

    def _wait_for(self, name: str, process: subprocess.Popen[bytes], text: str) -> None:
        try:
            process.communicate(text.encode())
        except BaseException:
            os.killpg(self._process_group, signal.SIGKILL)
            process.wait()
            raise
        if process.returncode != 0:
            raise PostgresError(f"{name} failed:\n{self.log()[-2000:].replace(self.password, '***')}")

    def _spawn(
        self, command: list[str], account: pwd.struct_passwd | None, stdin: int = subprocess.DEVNULL
    ) -> subprocess.Popen[bytes]:
        with (self.directory / "log").open("ab") as log:
            try:
                return subprocess.Popen(
                    command,
                    cwd=self.directory,
                    env=plain_environment() | {"PGPASSWORD": self.password, "HOME": str(self.directory)},
                    stdin=stdin,
                    stdout=log,
                    stderr=log,
                    process_group=self._process_group,
                    user=account.pw_uid if account else None,
                    group=account.pw_gid if account else None,
                    extra_groups=[] if account else None,
                )
            except OSError as error:
                who = f" as {account.pw_name} (PostgreSQL refuses to run as root)" if account else ""
                raise PostgresError(f"cannot run {command[0]}{who}: {error.strerror}") from error

    def _is_ready(self) -> bool:
        try:
            lines = (self.directory / "data" / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and lines[0] == str(self.pid) and lines[7].strip() == "ready"

    def _end_postmaster(self, shutdown: signal.Signals) -> None:
        postmaster, self._postmaster = self._postmaster, None
        if postmaster is None:
            return
        for number in (shutdown, signal.SIGQUIT, signal.SIGKILL):
            postmaster.send_signal(number)
            postmaster.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                postmaster.wait(PATIENCE_SECONDS / 4)
                return


def _escaped(value: object) -> str:
    return str(value).replace("\\", "\\\\").replace("'", "''")
