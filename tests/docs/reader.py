"""Does with a block what a reader would, according to its language."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import psycopg
import yaml

from pgherd import Herd
from pgherd.auth.login_data import check_files
from pgherd.config import Sources, validate
from pgherd.config.keys import leaves, names_file
from pgherd.herd.embedded import Embedded
from pgherd.testing.programs import program
from tests.docs import not_run
from tests.docs.command_lines import check_command_line
from tests.docs.pages import ROOT
from tests.docs.stand_ins import StandIns
from tests.docs.terminal import Terminal, commands_of
from tests.support.certificates import Authority
from tests.support.native import compile_library
from tests.support.processes import free_port

PGBOUNCER_INI = "[databases]\n* = host=127.0.0.1 port={port}\n[pgbouncer]\npool_mode = transaction\n"
PGPOOL_CONF = """backend_hostname0 = '127.0.0.1'
backend_port0 = {server.port}
sr_check_user = 'postgres'
sr_check_password = '{server.password}'
num_init_children = 2
"""
A_TEST = "def test_it(herd):\n    assert herd.settings.pool.mode == 'transaction'\n"


def is_for_pytest(block):
    return block.language == "python" and bool(re.search(r"pytest|def test_", block.text))


class Reader:
    """Works in `directory`. `pooler` is a running `pgherd run` in front of `server`."""

    def __init__(self, directory, server, pooler, monkeypatch):
        self.directory = directory
        self._server = server
        self._pooler = pooler
        self._monkeypatch = monkeypatch

    def follow(self, block):
        method = getattr(self, f"_follow_{block.language}", None)
        assert method, f"nothing runs a block tagged {block.language!r}: tag it, or list it in not_run.py"
        method(block.text)

    def terminal(self, stand_ins):
        programs = [Path(sys.executable).parent, Path(program("psql")).parent, os.environ["PATH"]]
        (self.directory / ".venv").symlink_to(sys.prefix)
        (self.directory / ".curlrc").write_text("fail\nsilent\nshow-error\n")
        environment = os.environ | stand_ins.environment()
        environment |= {"PATH": ":".join(map(str, programs)), "CURL_HOME": str(self.directory)}
        # Loading the other plugins that are installed would take longer than the tests.
        environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pgherd.testing.plugin"}
        if stand_ins.api_port != self._pooler.api_port:
            environment["PGHERD_RUNTIME_DIR"] = str(self.directory / "runtime")
        return Terminal(self.directory, environment)

    def stand_ins(self, text=""):
        if re.search(r"\bpgherd (run|demo)\b", text):
            return StandIns(self._server, free_port(), free_port())
        return StandIns(self._server, self._pooler.port, self._pooler.api_port)

    def _follow_sh(self, text):
        (self.directory / "pgbouncer.ini").write_text(PGBOUNCER_INI.format(port=self._server.port))
        (self.directory / "pgpool.conf").write_text(PGPOOL_CONF.format(server=self._server))
        (self.directory / "test_it.py").write_text(A_TEST)
        stand_ins = self.stand_ins(text)
        with self.terminal(stand_ins) as terminal:
            for command in commands_of(text):
                check_command_line(command)
                if not_run.is_run(command):
                    terminal.type(_demo_on_own_ports(stand_ins.in_shell(command), stand_ins))

    def _follow_console(self, text):
        """Each command must print just what is shown. `cat` makes the file that it shows."""
        stand_ins = self.stand_ins(text)
        with self.terminal(stand_ins) as terminal:
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                if command.startswith("cat "):
                    (self.directory / Path(command.removeprefix("cat ")).name).write_text(shown)
                else:
                    _, printed = terminal.run(stand_ins.in_shell(command))
                    assert printed == shown, f"{command} printed:\n{printed}"

    def _follow_python(self, text):
        start = Embedded.starting

        def start_if_ours(pooler):
            for backend in pooler.settings.all_backends():
                assert re.fullmatch(r"127\.0\.0\.1:\d{5}", backend.name), f"no stand-in for {backend.name}"
            return start(pooler)

        self._monkeypatch.setattr(Embedded, "starting", start_if_ours)
        rds = SimpleNamespace(generate_db_auth_token=lambda host, port, user: self._server.password)
        names = {"Herd": Herd, "url": self._server.url, "rds": rds}
        exec(compile(self.stand_ins().in_python(text), "<the block>", "exec"), names)

    def _follow_sql(self, text):
        with (
            psycopg.connect(self._server.dsn("shop")) as connection,
            connection.transaction(force_rollback=True),
        ):
            connection.execute("CREATE ROLE pooler")
            connection.execute(text)

    def _follow_toml(self, text):
        """As `pgherd check` does, which connects to nothing."""
        authority = Authority(self.directory, "authority")
        identity = authority.issue("server")
        files = {"cert_file": identity.cert, "key_file": identity.key, "ca_file": authority.file}
        (self.directory / "app.password").write_text("a password\n")
        for path, value in leaves(tomllib.loads(text)):
            if path[-1] in files and names_file(path):
                shutil.copy(files[path[-1]], self.directory / Path(value).name)
                text = text.replace(f'"{value}"', json.dumps(Path(value).name))
        text = re.sub(r"(?<=sslrootcert=)/[\w./]+", str(authority.file), text)
        (self.directory / "pgherd.toml").write_text(text)
        check_files(Sources(self.directory / "pgherd.toml").load())

    def _follow_yaml(self, text):
        """Values for the chart."""
        values = yaml.safe_load(text)
        assert values.keys() <= yaml.safe_load((ROOT / "deploy/helm/pgherd/values.yaml").read_text()).keys()
        validate(values["settings"])

    def _follow_hba(self, text):
        for name in re.findall(r"@([\w.]+)", text):
            (self.directory / name).write_text("ann\n")
        (self.directory / "hba.conf").write_text(text)
        (self.directory / "ident.conf").write_text("staff ann ann\n")
        tls = 'tls = { cert_file = "a.crt", key_file = "a.key", ca_file = "ca.crt" }'
        self._follow_toml(f'auth = {{ hba_file = "hba.conf", ident_file = "ident.conf" }}\n{tls}')

    def _follow_ident(self, text):
        (self.directory / "ident.conf").write_text(text)
        self._follow_toml('auth.ident_file = "ident.conf"')

    def _follow_url(self, text):
        for url in text.splitlines():
            Sources(backends=[url]).load()

    def _follow_c(self, text):
        (self.directory / "block.c").write_text(text)
        compile_library(self.directory, self.directory / "block.c")


def _demo_on_own_ports(command, stand_ins):
    """It reads no variables."""
    ports = f"--set listen.port={stand_ins.listen_port} --set api.port={stand_ins.api_port}"
    return command.replace("pgherd demo", f"pgherd demo {ports}")
