"""Start the fork server (pgherd/fork_server.h), and watch it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pgherd._native import ffi, lib
from pgherd.base.linux import pidfd_open
from pgherd.ipc.mailbox import Mailbox, mailbox_pair
from pgherd.ipc.records import Record, encode

# Nothing but the two extensions is loaded, since every worker inherits this interpreter's memory.
# It starts before root is dropped, as the new user may be unable to run this Python, and waits for `release`.
_PROGRAM = """\
import sys, posix, _imp, _frozen_importlib as bootstrap
for name, path in ("_cffi_backend", sys.argv[1]), ("pgherd._native", sys.argv[2]):
    sys.modules[name] = module = _imp.create_dynamic(bootstrap.ModuleSpec(name, None, origin=path))
    _imp.exec_dynamic(module)
uid, gid, *groups = map(int, sys.stdin.buffer.readline().split() or posix._exit(0))
if uid != posix.getuid():
    posix.setgroups(groups)
    posix.setresgid(gid, gid, gid)
    posix.setresuid(uid, uid, uid)
module.lib.herd_fork_server_run(int(sys.argv[3]), int(sys.argv[4]))
"""


class Extensions:
    """The files that a fork server loads, held open: installing another release must not change them."""

    def __init__(self) -> None:
        self._paths = [str(sys.modules[name].__file__) for name in ("_cffi_backend", "pgherd._native")]
        # A wheel that auditwheel has repaired brings its own OpenSSL.
        bundled = sorted(Path(self._paths[1]).parent.with_name("pgherd.libs").glob("*.so*"))
        self.fds = [os.open(path, os.O_RDONLY) for path in [*self._paths, *map(str, bundled)]]

    def paths(self) -> list[str]:
        return [_path_of(fd, path) for fd, path in zip(self.fds, self._paths, strict=False)]

    def environment(self) -> dict[str, str]:
        """The variables that a bundled OpenSSL needs."""
        bundled = [f"/proc/self/fd/{fd}" for fd in self.fds[len(self._paths) :]]
        if not bundled:
            return {}
        # It would look for the system's certificates where the machine that built it keeps them.
        roots = ssl.get_default_verify_paths()
        variables = {"SSL_CERT_FILE": roots.cafile, "SSL_CERT_DIR": roots.capath}
        # The extension finds it by a path that starts from its own.
        if self.paths() != self._paths:
            variables["LD_PRELOAD"] = " ".join([*os.environ.get("LD_PRELOAD", "").split(), *bundled])
        return {name: text for name, text in variables.items() if text}

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())


def _path_of(fd: int, usual: str) -> str:
    """The usual path if it still leads to the file, since debuggers and profilers need it."""
    with contextlib.suppress(OSError):
        if os.path.samestat(os.fstat(fd), os.stat(usual)):
            return usual
    return f"/proc/self/fd/{fd}"


def _environment_without_secrets() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if not name.startswith(("PGPASSWORD", "PGHERD_"))}


class ForkServer:
    """One run of it. `ended` is called when it has been reaped and its last records have been handled."""

    def __init__(
        self, extensions: Extensions, received: Callable[[Record], None], ended: Callable[[], None]
    ) -> None:
        """Raises OSError."""
        self.started_at = time.monotonic()
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as undo:
            ours, theirs = mailbox_pair()
            undo.enter_context(ours)
            with theirs:
                arguments = [*extensions.paths(), str(theirs.fileno()), str(os.getpid())]
                # In a session of its own: Ctrl-C and Ctrl-Z at a terminal are for the supervisor alone.
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _PROGRAM, *arguments],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno(), *extensions.fds],
                    env=_environment_without_secrets() | extensions.environment(),
                    start_new_session=True,
                )
            undo.callback(self._process.wait)
            undo.callback(self._process.kill)
            self._pidfd = pidfd_open(self._process.pid)
            undo.pop_all()
        self.mailbox = Mailbox(ours, received, self.kill)
        self._loop.add_reader(self._pidfd, self._on_exit)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def release(self) -> None:
        """Let it begin, as the user that this process is now."""
        assert self._process.stdin is not None
        ids = " ".join(map(str, [os.getuid(), os.getgid(), *os.getgroups()]))
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(f"{ids}\n".encode())

    def spawn(self, slot: int, fds: Sequence[int]) -> bool:
        request = ffi.new("struct herd_fork_child *", {"slot": slot})
        return self.mailbox.send(encode(lib.HERD_FORK_SPAWN, request), fds)

    def adopt(self, pidfd: int) -> None:
        self.mailbox.send(encode(lib.HERD_FORK_ADOPT), [pidfd])

    def kill(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()  # this ends one that is still root, which we may not signal
        with contextlib.suppress(PermissionError):
            self._process.kill()

    def _on_exit(self) -> None:
        self._loop.remove_reader(self._pidfd)
        os.close(self._pidfd)
        self._process.wait()
        self.kill()  # for its pipe
        self.mailbox.sweep()
        self.mailbox.close()
        self._ended()
