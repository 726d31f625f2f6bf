"""Django, with its default settings."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


def run_site(herd):
    command = [sys.executable, Path(__file__).with_name("django_site.py")]
    done = subprocess.run(
        command, input=json.dumps(herd.params()), capture_output=True, text=True, timeout=50
    )
    assert done.stdout == "{(30, 'Asia/Tokyo')}\n", done.stderr


@pytest.mark.pgherd(pool={"size": 3})
def test_migrations_and_server_side_cursors(herd):
    run_site(herd)
    assert herd.stats().pins == 8  # once for each cursor


@pytest.mark.pgherd(pool={"size": 3, "reads": "auto", "standby_wait": "20s"})
def test_reads_go_to_a_standby(herd, herd_standby):
    run_site(herd)
    assert herd.stats().standby_reads > 0
