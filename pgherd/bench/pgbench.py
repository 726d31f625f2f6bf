"""Running pgbench."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from pgherd.bench.model import BenchError, Figures
from pgherd.testing.programs import program

GRACE_SECONDS = 120
_USER_PASSWORD = re.compile(r"^([a-z]+://[^:@/]*):([^/]*)@")
_QUERY_PASSWORD = re.compile(r"(?<=[?&])password=([^&]*)&?")


@dataclass(frozen=True)
class Target:
    """A libpq URL whose password is kept off command lines."""

    url: str
    password: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, url: str) -> "Target":
        password = None
        if found := _USER_PASSWORD.search(url):
            url, password = f"{found[1]}@{url[found.end() :]}", unquote(found[2])
        if found := _QUERY_PASSWORD.search(url):
            url, password = _QUERY_PASSWORD.sub("", url).rstrip("?&"), unquote(found[1])
        return cls(url, password)

    def environment(self) -> dict[str, str]:
        """Looking for Kerberos tickets would be a large part of each connection."""
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        password = {} if self.password is None else {"PGPASSWORD": self.password}
        return environment | {"PGGSSENCMODE": "disable", "LC_ALL": "C"} | password

    def run(self, name: str, *options: str, script: str = "", seconds: int = 0) -> str:
        """Run pgbench or psql to its end, and return its output."""
        try:
            done = subprocess.run(
                [program(name), *options, self.url],
                input=script,
                env=self.environment(),
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds + GRACE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise BenchError(f"{name} did not finish in {seconds + GRACE_SECONDS} seconds") from None
        if done.returncode != 0:
            raise BenchError((done.stderr.strip() or f"{name} exited with {done.returncode}").splitlines()[0])
        return done.stdout


@dataclass(frozen=True)
class Load:
    clients: int
    options: Sequence[str] = ("-S",)
    script: str = ""

    def run(self, target: Target, seconds: int) -> tuple[int, Figures]:
        """The number of transactions, and their rate."""
        threads = min(self.clients, len(os.sched_getaffinity(0)))
        options = ["-n", *self.options, f"-c{self.clients}", f"-j{threads}", f"-T{seconds}"]
        if self.script:
            options += ["-f", "-"]
        report = target.run("pgbench", *options, script=self.script, seconds=seconds)
        done = re.search(r"actually processed: (\d+)", report)
        rate = re.search(r"^tps = ([\d.]+)", report, re.MULTILINE)
        if done is None or rate is None:
            raise BenchError(f"pgbench finished no transaction in {seconds} seconds")
        return int(done[1]), {"tps": float(rate[1])}
