import os
import re
import signal
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.command import PGHERD, pgherd
from tests.support.processes import descendants, is_alive
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only


def test_the_printed_lines_work_and_ctrl_c_leaves_nothing():
    command = [*PGHERD, "demo", "--set=listen.port=0", "--set=api.port=0", "--clients=3"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
    ) as demo:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                line = demo.stdout.readline()
                assert line, printed
                printed += line
            psql = re.search(r"\S*psql .*", printed)[0]
            total = subprocess.check_output(f"{psql} -XAtc 'SELECT sum(balance) FROM accounts'", shell=True)
            assert total == b"100000\n"

            console, token = re.search(r"Console: (\S+)/#token=(\S+)", printed).groups()
            with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as api:
                wait_until(lambda: api.get(f"{console}/v1/stats").json()["transactions"] > 3)
            family = descendants(demo.pid)
        finally:
            os.killpg(demo.pid, signal.SIGINT)  # as a terminal does
        assert (demo.stdout.read(), demo.wait()) == ("", 0)
    wait_until(lambda: not any(map(is_alive, family)))
    assert not Path(re.search(r"passfile=([^']+)", psql)[1]).parent.exists()


def test_a_bad_setting_is_one_line():
    done = pgherd("demo", "--set", "pool.size=none")
    assert (done.returncode, done.stderr) == (2, "pgherd: pool.size: must be a whole number, not 'none'\n")
