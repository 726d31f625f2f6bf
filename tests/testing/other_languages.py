"""The examples of `pgherd exec`. `make drivers` runs these, as they need Go and npm, which fetch drivers."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.command import PGHERD

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize(
    ("example", "fetch", "arguments", "passed"),
    [
        ("node_exec", "npm install --no-audit --no-fund", "--sql schema.sql -- npm test", "pass 3"),
        ("go_exec", "go mod tidy", "--sql migrations -- go test", "PASS"),
    ],
)
def test_example(tmp_path, example, fetch, arguments, passed):
    directory = shutil.copytree(Path(__file__).parents[2] / "examples" / example, tmp_path / example)
    for command in (fetch.split(), [*PGHERD, "exec", *arguments.split()]):
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert done.returncode == 0, f"{done.stdout}{done.stderr}"
    assert passed in done.stdout
