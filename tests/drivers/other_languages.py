"""pgx, JDBC and node-postgres, with their default settings. `make drivers` runs these.

They need Go, Maven and npm, which fetch the drivers. Each program prints "ok" if every check held.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(600)

COMMANDS = {
    "pgx": ["go mod tidy", "go run ."],
    "jdbc": ["mvn -q -B dependency:copy-dependencies", "java -cp target/dependency/* Check.java"],
    "node": ["npm install --no-audit --no-fund", "node check.mjs"],
}


@pytest.mark.parametrize("driver", COMMANDS)
def test_driver(crowded, tmp_path, driver):
    directory = shutil.copytree(Path(__file__).with_name(driver), tmp_path / driver)
    given = crowded.params()
    given["database"] = given.pop("dbname")
    environment = os.environ | {f"PG{name.upper()}": str(value) for name, value in given.items()}
    for command in COMMANDS[driver]:
        done = subprocess.run(command.split(), cwd=directory, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    assert done.stdout == "ok\n"
    assert crowded.stats().transactions > 100
