import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from pgherd.config.patch import apply_patch, differences, refusals
from pgherd.errors import SettingsError
from tests.support.native import ROOT, compile_library
from tests.support.waiting import wait_until
from tests.support.workers import loads, one_client_workers, waiters

EXAMPLES = ROOT / "examples"


def plugin_from(directory, body):
    source = directory / "plugin.c"
    source.write_text(f"#include <pgherd/accept_plugin.h>\n{body}\n")
    return {"strategy": "mine", "plugins": {"mine": str(compile_library(directory, source))}}


def test_example_accept_plugin_builds_and_balances(start_herd, connect, tmp_path):
    example = shutil.copytree(EXAMPLES / "accept_plugin", tmp_path / "example")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "LD_PRELOAD": "", "MAKEFLAGS": ""}
    subprocess.run(["make", "-s", f"PYTHON={sys.executable}"], cwd=example, env=environment, check=True)
    accept = tomllib.loads((example / "pgherd.toml").read_text())["accept"]
    accept["plugins"] = {name: str(example / path) for name, path in accept["plugins"].items()}

    herd = start_herd(workers={"max": 3}, accept=accept)
    assert herd.stats().accept.effective == "fewest_clients"
    for _ in range(6):
        connect(herd)
        wait_until(lambda: len(waiters(herd)) == 1)
    assert (loads(herd), herd.stats().clients.moved) == ([2, 2, 2], 0)

    patched = apply_patch(herd.settings, {"accept": {"plugins": {"other": "/tmp/other.so"}}})
    (refusal,) = refusals(differences(herd.settings, patched), remote=True)
    assert "cannot be changed over REST" in str(refusal)


def test_clients_are_served_though_a_plugin_never_waits(start_herd, connect, tmp_path):
    lazy = """static enum pgherd_wait never(const struct pgherd_worker *self)
        { (void)self; return PGHERD_WAIT_ASIDE; }
        const struct pgherd_accept_strategy pgherd_accept_strategy = {.version = 1, .wait = never};"""
    herd = start_herd(accept=plugin_from(tmp_path, lazy))
    assert waiters(herd) == []
    assert connect(herd).value("SELECT 1") == "1"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("int unrelated;", "lacks pgherd_accept_strategy"),
        ("const struct pgherd_accept_strategy pgherd_accept_strategy = {.version = 99};", "version 99"),
        ("const struct pgherd_accept_strategy pgherd_accept_strategy = {.version = 1};", "no `wait`"),
    ],
)
def test_unfit_library_is_a_settings_error(start_herd, tmp_path, body, message):
    with pytest.raises(SettingsError, match=f"accept.plugins.mine: .*{message}"):
        start_herd(accept=plugin_from(tmp_path, body))


def test_example_spare_plugin_is_found_by_its_entry_point(start_herd, connect, tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLES / "spare_plugin" / "pyproject.toml").read_text())["project"]
    installed = tmp_path / "pgherd_headroom-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text(f"Name: {project['name']}\n")
    lines = [f"{name} = {target}" for name, target in project["entry-points"]["pgherd.spare"].items()]
    (installed / "entry_points.txt").write_text(
        "\n".join(["[pgherd.spare]", *lines, "broken = missing:name"])
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES / "spare_plugin")

    herd = start_herd(workers=one_client_workers(50), spare={"strategy": "headroom", "min": 2})
    assert len(herd.workers()) == 2
    for _ in range(10):
        connect(herd)
    wait_until(lambda: len(herd.workers()) >= 15)
    with pytest.raises(SettingsError, match="broken cannot be loaded"):
        herd.configure(spare={"strategy": "broken"})


def test_object_sets_the_count_until_it_raises(start_herd, connect, caplog):
    class Dial:
        count = 3

        def wanted_workers(self, board, limits, now):
            return self.count + 0

    dial = Dial()
    herd = start_herd(workers={"max": 4}, spare_strategy=dial)
    assert len(herd.workers()) == 3
    dial.count = 1000
    wait_until(lambda: len(herd.workers()) == 4)
    dial.count = None
    wait_until(lambda: "spare strategy Dial failed" in caplog.text)
    assert connect(herd).value("SELECT 1") == "1"
    assert len(herd.workers()) == 4
