"""Logins through the real PAM, whose services libpam-wrapper takes from a directory of ours."""

import glob

import pytest

from tests.support.logins import PASSWORD, attempt

WRONG = "PAM authentication failed"
UNAVAILABLE = "a service that is needed is unavailable"


def library(name):
    found = glob.glob(f"/usr/lib*/{name}") + glob.glob(f"/usr/lib/*/{name}")
    assert found, f"{name} is missing: run `make tools`"
    return found[0]


@pytest.fixture
def use(pooler, tmp_path, write, monkeypatch):
    (tmp_path / "services").mkdir()
    write("services/other", "auth required pam_deny.so")
    # Opening the real library by its name would pass over the one that is preloaded.
    write("sitecustomize.py", "import ctypes.util", "ctypes.util.find_library = lambda name: None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("LD_PRELOAD", library("libpam_wrapper.so"))
    monkeypatch.setenv("PAM_WRAPPER", "1")
    monkeypatch.setenv("PAM_WRAPPER_SERVICE_DIR", str(tmp_path / "services"))

    def configure(*lines, service="postgresql", options="", **auth):
        write(f"services/{service}", *lines)
        pooler.configure(auth={"hba_file": write("hba", f"host all all all pam {options}")} | auth)

    return configure


def test_right_and_wrong_passwords(pooler, use, write, role, make_role):
    module = library("pam_wrapper/pam_matrix.so")
    locked = make_role()
    passwords = write("passwords", f"{role}:{PASSWORD}:pooler", f"{locked}:{PASSWORD}:another")
    lines = [f"{kind} required {module} passdb={passwords}" for kind in ("auth", "auth", "account")]
    use(*lines, service="pooler", options="pamservice=pooler")
    assert attempt(pooler, role) == role
    assert WRONG in attempt(pooler, role, "wrong")
    assert WRONG in attempt(pooler, locked)


def test_modules_learn_the_clients_address(pooler, use, role):
    use("auth required pam_succeed_if.so quiet rhost = 127.0.0.1", "account required pam_permit.so")
    assert attempt(pooler, role) == role


def test_a_module_that_cannot_reach_its_service(pooler, use, role, caplog):
    use("auth required pam_debug.so auth=authinfo_unavail")
    assert UNAVAILABLE in attempt(pooler, role)
    assert "cannot retrieve authentication info" in caplog.text


def test_a_wrong_password_keeps_no_process_asleep(pooler, use, role):
    use("auth optional pam_faildelay.so delay=600000000", "auth required pam_deny.so")
    assert WRONG in attempt(pooler, role)


def test_a_module_that_hangs(pooler, use, role, caplog):
    use("auth required pam_exec.so /bin/sleep 5", timeout="500ms")
    assert UNAVAILABLE in attempt(pooler, role)
    assert "did not answer" in caplog.text
