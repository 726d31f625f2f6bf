"""PostgreSQL's own client programs."""

import contextlib
import os
import re
import subprocess

from pgherd.testing.programs import program


def _options(env):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return {
        "env": environment | (env or {}),
        "text": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    }


def run_client(name, *arguments, env=None, input=None, check=True):
    """Run psql, pg_dump or the like, and return the CompletedProcess."""
    done = subprocess.run([program(name), *map(str, arguments)], input=input, timeout=50, **_options(env))
    assert not check or done.returncode == 0, f"{name} failed:\n{done.stdout}{done.stderr}"
    return done


def psql(dsn, sql):
    return run_client("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, dsn).stdout.strip()


def pgbench_init(dsn, scale=1):
    run_client("pgbench", "-i", "-q", "-I", "dtGp", "-s", scale, dsn)


def pgbench(dsn, *options, script=None):
    """Run pgbench to its end, require that nothing failed, and return the number of transactions."""
    source = ["-f", "-"] if script else []
    return _transactions(run_client("pgbench", "-n", *options, *source, dsn, input=script).stdout)


@contextlib.contextmanager
def pgbench_running(dsn, *options, script="SELECT 1"):
    """Keep pgbench at work for the length of the block, and require that none of its clients failed."""
    source = ["-f", "-"] if script else []
    command = [program("pgbench"), "-n", "-T", "600", *map(str, options), *source, dsn]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **_options(None)) as process:
        try:
            process.stdin.write(script or "")
            process.stdin.close()
            yield process
            ended_early = process.poll() is not None
        finally:
            process.kill()
        errors = process.stderr.read()
    assert not ended_early and "error" not in errors, f"pgbench failed:\n{errors}"


def _transactions(report):
    assert not re.search(r"failed transactions: [1-9]", report), report
    return int(re.search(r"actually processed: (\d+)", report)[1])
