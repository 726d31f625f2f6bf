"""What a pooler at rest has no use for is loaded when it is first needed."""

import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support.command import PGHERD
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only


def test_the_web_framework_waits_for_the_first_connection(postgres, tmp_path):
    log = tmp_path / "log"
    command = [*PGHERD, "run", "--backend", postgres.url, "--set=listen.port=0", "--set=api.port=0"]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "PGHERD_RUNTIME_DIR": str(tmp_path)}

    def imported():
        return set(re.findall(r"(?m)^import time:.*\| +(\S+)$", log.read_text()))

    with log.open("w") as output, subprocess.Popen(command, stderr=output, env=environment) as process:
        try:
            wait_until(lambda: "is listening on" in log.read_text())
            at_rest = imported()
            url = re.search(r"console are at (http://[\d.:]+)", log.read_text())[1]
            for path in ("/metrics", "/openapi.json"):
                httpx.get(url + path, trust_env=False, verify=False, timeout=30).raise_for_status()
        finally:
            process.send_signal(signal.SIGINT)
    later = imported() - at_rest
    assert {"fastapi", "uvicorn", "starlette", "prometheus_client"} <= later
    # Only these are held against the installation of another release.
    assert {name.split(".")[1] for name in later if name.startswith("pgherd.")} <= {"api", "config"}


def test_a_held_module_is_imported_as_it_was(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/late.py").write_text("RELEASE = 1")
    program = """if True:
        import pathlib, pgherd.base.held_sources
        pgherd.base.held_sources.hold_sources("shop")
        pathlib.Path("shop/late.py").write_text("RELEASE = 2")
        import shop.late
        print(shop.late.RELEASE)"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "1\n"
