"""Finding and downloading PostgreSQL, from a local channel with a version that nobody has installed."""

import hashlib
import io
import json
import os
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from pgherd.cli import main
from pgherd.testing.programs import PostgresError, find_installation

pytestmark = pytest.mark.python_only

INDEX = {"name": "postgresql", "version": "99.1", "build": "0", "build_number": 0, "subdir": "noarch"}
PROGRAM = b"#!/bin/sh\necho 'postgres (PostgreSQL) 99.1'\n"


@pytest.fixture
def package(tmp_path, monkeypatch):
    package = tmp_path / "noarch" / "postgresql-99.1-0.tar.bz2"
    package.parent.mkdir()
    programs = {"bin/initdb": PROGRAM, "bin/postgres": PROGRAM}
    information = {"info/index.json": json.dumps(INDEX).encode(), "info/files": "\n".join(programs).encode()}
    with tarfile.open(package, "w:bz2") as archive:
        for name, content in (programs | information).items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    record = INDEX | {"sha256": hashlib.sha256(package.read_bytes()).hexdigest(), "depends": []}
    package.with_name("repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    monkeypatch.setenv("PGHERD_CONDA_CHANNEL", tmp_path.as_uri())
    return package


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    """Where root's server could reach it too."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        monkeypatch.setenv("PATH", f"{find_installation().directory}:{os.environ['PATH']}")
        monkeypatch.delenv("PGHERD_POSTGRES_BIN")
        monkeypatch.delenv("PGHERD_POSTGRES_DOWNLOAD", raising=False)
        monkeypatch.setenv("PGHERD_CACHE_DIR", directory)
        yield Path(directory)


def test_nothing_is_downloaded_unasked_or_needlessly(package, cache):
    installed = find_installation(download=True)
    assert find_installation(installed.major, download=True) == installed
    with pytest.raises(PostgresError, match=rf"(?s)PostgreSQL 99 .*found: .*{installed.major}.*--download"):
        find_installation(99)
    assert list(cache.iterdir()) == []


def test_a_server_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    for name in ("initdb", "postgres"):
        (tmp_path / name).write_bytes(PROGRAM.replace(b"99.1", b"12.22"))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert find_installation(12).directory == tmp_path != find_installation().directory


def test_a_download_is_made_once_found_later_and_cleared(package, cache, capsys):
    (cache / "postgres/99/bin").mkdir(parents=True)  # as one that was killed leaves it
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda _: find_installation(99, download=True), range(2))
    assert first == second == find_installation(99) and first.version == "99.1"
    assert capsys.readouterr().err.count("downloading PostgreSQL 99") == 1
    assert find_installation().major != 99

    CliRunner().invoke(main, ["cache", "clear"])
    assert first.directory.exists()
    CliRunner().invoke(main, ["cache", "clear", "--downloads"])
    assert not first.directory.exists()


def test_a_failure_names_the_remedy_and_leaves_nothing(package, cache):
    with pytest.raises(PostgresError, match="Choose another version"):
        find_installation(98, download=True)
    package.write_bytes(package.read_bytes()[:-40])
    with pytest.raises(PostgresError, match="name a mirror of conda-forge in PGHERD_CONDA_CHANNEL"):
        find_installation(99, download=True)
    assert list((cache / "postgres").iterdir()) == []
