"""What must hold for a wheel that auditwheel has repaired. `make packages` installs one and runs this."""

import os
import shutil
import signal
import ssl
import time
from importlib import metadata
from pathlib import Path

import psycopg
import pytest
from certificates import Authority

import pgherd
from pgherd import Herd
from pgherd.testing import Postgres

PACKAGE = Path(pgherd.__path__[0])
BUNDLED = PACKAGE.with_name("pgherd.libs")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"), "authority")


@pytest.fixture(scope="module")
def identity(authority):
    return authority.issue("server", "127.0.0.1")


@pytest.fixture(scope="module")
def postgres(identity):
    with Postgres(tls=(identity.cert, identity.key)) as server:
        yield server


def server_uses_tls(herd, **options):
    with psycopg.connect(herd.dsn(), connect_timeout=20, **options) as connection:
        return connection.execute("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").fetchone()[0]


def test_there_is_no_compiler():
    assert [name for name in ("cc", "gcc", "clang") if shutil.which(name)] == []


def test_it_holds_the_package_and_openssl_and_nothing_else():
    paths = metadata.files("pgherd")
    tops = {path.parts[0] for path in paths} - {".."}  # the command
    assert tops == {"pgherd", "pgherd.libs", f"pgherd-{pgherd.__version__}.dist-info"}
    assert [path for path in paths if path.suffix in (".c", ".o")] == []
    assert [path.name for path in PACKAGE.rglob("*.so")] == ["_native.abi3.so"]
    assert {"libssl", "libcrypto"} <= {path.name.partition("-")[0] for path in BUNDLED.iterdir()}


def test_each_bundled_library_has_its_licence():
    licences = [path for path in metadata.files("pgherd") if "licenses" in path.parts]
    for library in (path.name.partition("-")[0] for path in BUNDLED.iterdir()):
        text = "".join(path.read_text() for path in licences if path.parent.name.startswith(f"{library}."))
        assert text
        assert library not in ("libssl", "libcrypto") or "END OF TERMS AND CONDITIONS" in text


def test_the_bundled_openssl_serves_tls_on_both_sides(postgres, authority, identity):
    backend = f"{postgres.url}?sslmode=verify-full&sslrootcert={authority.file}"
    with Herd(backends=[backend], tls={**identity.as_pooler, "mode": "require"}, workers={"max": 1}) as herd:
        assert server_uses_tls(herd, sslmode="verify-full", sslrootcert=authority.file)
        maps = Path(f"/proc/{herd.workers()[0].pid}/maps").read_text().split()
        assert {Path(word).parent for word in maps if "/libssl" in word} == {BUNDLED}


def test_workers_take_the_systems_roots_from_where_python_does(postgres, authority, monkeypatch):
    """The bundled copy knows only where the machine that built it keeps them."""
    elsewhere = ssl.get_default_verify_paths()._replace(cafile=authority.file)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: elsewhere)
    monkeypatch.setattr(
        ssl.SSLContext, "load_default_certs", lambda context: context.load_verify_locations(authority.file)
    )
    backend = f"{postgres.url}?sslmode=verify-full&sslrootcert=system"
    with Herd(backends=[backend], pool={"wait_timeout": "10s"}) as herd:
        assert server_uses_tls(herd)


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_fork_server_starts_while_another_release_is_being_installed(postgres):
    with Herd(backends=[postgres.url], workers={"max": 1}) as herd:
        installed = [PACKAGE / "_native.abi3.so", BUNDLED]
        for path in installed:
            path.rename(path.with_name(f"~{path.name}"))
        try:
            os.kill(parent_of(herd.workers()[0].pid), signal.SIGKILL)
            herd.configure(workers={"max": 2})
            deadline = time.monotonic() + 20
            while herd.stats().workers.spare < 2:
                assert time.monotonic() < deadline, "no new worker has started"
                time.sleep(0.01)
            assert server_uses_tls(herd)
        finally:
            for path in installed:
                path.with_name(f"~{path.name}").rename(path)
