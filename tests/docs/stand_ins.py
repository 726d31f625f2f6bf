"""Puts the tests' own addresses and credentials in place of those that the manual makes up."""

import re

APP_PASSWORD = "the-password-of-app"

_BACKEND_URL = re.compile(r"postgres(?:ql)?://[^\s\"'/?]*")
_ADDRESS = re.compile(r"\w+://(?:[^\s\"'/@]*@)?([^\s\"'/?#]*)|-h (\S+ -p \S+|\S+)|\b(?:host|hostaddr)=(\S+)")
_MADE_UP_PORT = re.compile(r"\b(5432|64[3-9]\d)\b")


class StandIns:
    """`listen_port` and `api_port` are those of the pooler that a block starts, or talks to."""

    def __init__(self, postgres, listen_port, api_port):
        self.postgres = postgres
        self.listen_port = listen_port
        self.api_port = api_port

    def in_python(self, text):
        return self._checked(_BACKEND_URL.sub(self.postgres.url, text))

    def in_shell(self, text):
        text = _BACKEND_URL.sub(f"postgresql://postgres@127.0.0.1:{self.postgres.port}", text)
        text = text.replace("PGPASSWORD=...", f"PGPASSWORD={self.postgres.password}")
        text = re.sub(r"\b643\d\b", str(self.listen_port), text)
        text = re.sub(r"\b6480\b", str(self.api_port), text)
        text = re.sub(r"(?<=\s)/etc/\S+/", "", text)  # the file is in the block's own directory
        return self._checked(text)

    def _checked(self, text):
        ours = {f"127.0.0.1:{port}" for port in (self.postgres.port, self.listen_port, self.api_port)}
        named = {"".join(found).replace(" -p ", ":") for found in _ADDRESS.findall(text)}
        strangers = (named - ours) | set(_MADE_UP_PORT.findall(text))
        assert not strangers, f"the tests have no stand-in for {', '.join(sorted(strangers))}"
        return text

    def environment(self):
        """So that no default leads anywhere else."""
        return {
            "PGHERD_BACKENDS": self.postgres.url,
            "PGHERD_LISTEN__PORT": str(self.listen_port),
            "PGHERD_API__PORT": str(self.api_port),
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.listen_port),
            "PGPASSWORD": APP_PASSWORD,
            "no_proxy": "*",
        }
