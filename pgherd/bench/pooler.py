"""A pgherd under test, run as users run it, so that all that it costs is in one tree of processes."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import tomlkit

from pgherd.bench.model import BenchError

PATIENCE_SECONDS = 60

Sections = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Pooler:
    pid: int
    port: int
    api: httpx.Client

    def stats(self) -> Any:
        return self.api.get("/v1/stats").raise_for_status().json()

    def is_ready(self) -> bool:
        try:
            workers = self.stats()["workers"]
        except httpx.HTTPError:
            return False
        return bool(workers["total"] > 0 and workers["spare"] == workers["total"])


def _reserve_port(holders: contextlib.ExitStack) -> int:
    """Bound but not listening: pgherd can bind it too, and the kernel gives it to nobody else."""
    holder = holders.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    try:
        process.wait(PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running_pooler(backend_url: str, sections: Sections) -> Iterator[Pooler]:
    """With trust and transaction mode, from when all its workers are spare."""
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pgherd-bench-")))
        port, api_port, token = _reserve_port(stack), _reserve_port(stack), secrets.token_hex(16)
        settings: dict[str, Any] = {
            "backends": [backend_url],
            "listen": {"port": port},
            "api": {"port": api_port, "token": token},
            "auth": {"method": "trust"},
            "pool": {"mode": "transaction"},
        }
        for name, section in sections.items():
            settings[name] = settings.get(name, {}) | dict(section)
        (home / "pgherd.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
        process = subprocess.Popen(
            [sys.executable, "-m", "pgherd", "run", home / "pgherd.toml"],
            env={name: value for name, value in os.environ.items() if not name.startswith("PGHERD_")},
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context((home / "log").open("wb")),
            stderr=subprocess.STDOUT,
        )
        stack.callback(_stop, process)
        api = httpx.Client(
            base_url=f"http://127.0.0.1:{api_port}",
            headers={"Authorization": f"Bearer {token}"},
            timeout=PATIENCE_SECONDS,
            trust_env=False,
            verify=False,  # plain HTTP; this spares loading the system's certificates
        )
        pooler = Pooler(process.pid, port, stack.enter_context(api))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not pooler.is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(
                    f"pgherd did not start:\n{(home / 'log').read_text(errors='replace')[-2000:]}"
                )
            time.sleep(0.05)
        yield pooler
