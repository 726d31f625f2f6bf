"""Django, with its default settings."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.pgherd(pool={"size": 3})
def test_migrations_and_server_side_cursors(herd):
    command = [sys.executable, Path(__file__).with_name("django_site.py")]
    done = subprocess.run(
        command, input=json.dumps(herd.params()), capture_output=True, text=True, timeout=50
    )
    assert done.stdout == "{(30, 'Asia/Tokyo')}\n", done.stderr
    assert herd.stats().pins == 8  # once for each cursor
