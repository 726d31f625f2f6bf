"""What the files in deploy/ rely on. `make deployments` tries them with Helm and HAProxy."""

import shutil

import pytest
import yaml

from pgherd.config import Sources, validate
from tests.docs.command_lines import check_command_line
from tests.docs.pages import ROOT
from tests.support.command import running_pgherd
from tests.support.logins import attempt
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only


def test_the_compose_example_waits_out_a_drain_and_names_its_own_secret():
    service = yaml.safe_load((ROOT / "deploy/compose/compose.yaml").read_text())["services"]["pgherd"]
    settings = Sources(ROOT / "deploy/compose/settings/pgherd.toml").load()
    check_command_line(" ".join(["pgherd", *service["command"]]))
    assert (
        int(service["stop_grace_period"][:-1]) > settings.workers.drain_delay + settings.workers.drain_timeout
    )
    assert settings.users["postgres"].server_password_file == f"/run/secrets/{service['secrets'][0]}"


def test_the_charts_default_settings_are_valid():
    values = yaml.safe_load((ROOT / "deploy/helm/pgherd/values.yaml").read_text())
    assert validate(values["settings"] | {"backends": ["postgresql://db"]}).pool.mode == "transaction"


class Volume:
    """As the kubelet keeps one: each file is a link through `..data`, which is replaced in one step."""

    def __init__(self, path):
        self.path = path
        self.files = {}
        self.versions = 0

    def update(self, **files):
        self.files |= files
        self.versions += 1
        version = self.path / f"..{self.versions}"
        version.mkdir()
        for name, text in self.files.items():
            (version / name).write_text(text)
            if not (self.path / name).is_symlink():
                (self.path / name).symlink_to(f"..data/{name}")
        (self.path / "..next").symlink_to(version.name)
        (self.path / "..next").replace(self.path / "..data")
        shutil.rmtree(self.path / f"..{self.versions - 1}", ignore_errors=True)


def test_with_watch_changed_files_are_reloaded_and_a_broken_one_changes_nothing(postgres, tmp_path):
    text = f'backends = ["postgresql://postgres@127.0.0.1:{postgres.port}"]\nauth.hba_file = "hba"\n'
    text += 'users.postgres.server_password_file = "password"\n'
    volume = Volume(tmp_path)
    volume.update(settings=text, hba="host all all all reject\n", password=postgres.password)
    with running_pgherd("--watch", tmp_path / "settings", settings={"workers.max": 1}) as pooler:
        assert "rejects" in attempt(pooler, "postgres", postgres.password)
        volume.update(settings=f"{text}pool.size = 0\n")
        wait_until(lambda: "the settings stay as they were" in pooler.log())
        volume.update(settings=f"{text}pool.size = 3\n")
        wait_until(lambda: "pool.size = 3" in pooler.log())
        (tmp_path / "hba").write_text("host all all all scram-sha-256\n")
        wait_until(lambda: attempt(pooler, "postgres", postgres.password) == "postgres")
