"""Throwaway services that say who someone is: OpenLDAP, a Kerberos KDC and an OAuth issuer."""

import contextlib
import http.server
import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time

import jwt
import ldap
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.waiting import wait_until

# These programs are not built for the sanitizers.
PLAIN = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}


def program(name):
    path = shutil.which(name, path=PLAIN["PATH"])
    assert path, f"{name} is missing: run `make tools`"
    return path


@contextlib.contextmanager
def reserved_port():
    """Nothing listens on it, and no one else is given it; a server that reuses addresses may bind it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def _serving(command, port, environment, log):
    def is_up():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (
        log.open("w") as file,
        subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process,
    ):
        try:
            wait_until(is_up)
            yield process
        finally:
            process.kill()


class Slapd(contextlib.ExitStack):
    """Only READER may search it."""

    BASE = "dc=example,dc=com"
    READER, READER_PASSWORD = f"cn=reader,{BASE}", "reader's secret"

    def __init__(self, directory, identity):
        super().__init__()
        self.port, self.tls_port = (self.enter_context(reserved_port()) for _ in range(2))
        schemas = next(path for path in ("/etc/ldap/schema", "/etc/openldap/schema") if os.path.isdir(path))
        (directory / "data").mkdir()
        (directory / "slapd.conf").write_text(
            f"include {schemas}/core.schema\ninclude {schemas}/cosine.schema\n"
            f"TLSCertificateFile {identity.cert}\nTLSCertificateKeyFile {identity.key}\n"
            f'database ldif\ndirectory {directory}/data\nsuffix "{self.BASE}"\n'
            f'rootdn "{self.READER}"\nrootpw "{self.READER_PASSWORD}"\naccess to * by anonymous auth\n'
        )
        urls = f"ldap://127.0.0.1:{self.port} ldaps://127.0.0.1:{self.tls_port}"
        command = [program("slapd"), "-d", "none", "-f", directory / "slapd.conf", "-h", urls]
        self.process = self.enter_context(_serving(command, self.tls_port, PLAIN, directory / "log"))
        self.admin = ldap.initialize(f"ldap://127.0.0.1:{self.port}")
        self.admin.simple_bind_s(self.READER, self.READER_PASSWORD)
        self.admin.add_s(self.BASE, [("objectClass", [b"domain"])])

    def add(self, name, password, host="any"):
        classes = ("objectClass", [b"account", b"simpleSecurityObject"])
        attributes = [classes, ("userPassword", [password.encode()]), ("host", [host.encode()])]
        self.admin.add_s(f"uid={ldap.dn.escape_dn_chars(name)},{self.BASE}", attributes)


class Kdc(contextlib.ExitStack):
    """With the principal postgres/localhost, whose keys are in `keytab`."""

    REALM = "EXAMPLE.COM"

    def __init__(self, directory):
        super().__init__()
        self._directory, self.keytab = directory, str(directory / "pooler.keytab")
        port, settings = self.enter_context(reserved_port()), directory / "krb5.conf"
        settings.write_text(
            f"[libdefaults]\ndefault_realm = {self.REALM}\nudp_preference_limit = 1\nrdns = false\n"
            'dns_canonicalize_hostname = false\ndns_lookup_kdc = false\nqualify_shortname = ""\n'
            f"[realms]\n{self.REALM} = {{\nkdc = 127.0.0.1:{port}\ndatabase_name = {directory}/principals\n"
            f'key_stash_file = {directory}/stash\nkdc_listen = ""\nkdc_tcp_listen = 127.0.0.1:{port}\n}}\n'
        )
        self.environment = PLAIN | {"KRB5_CONFIG": str(settings), "KRB5_KDC_PROFILE": str(settings)}
        self._run("kdb5_util", "create", "-s", "-P", "master")
        self.add("postgres/localhost", self.keytab)
        command = [program("krb5kdc"), "-n"]
        self.process = self.enter_context(_serving(command, port, self.environment, directory / "log"))

    def _run(self, name, *arguments, **options):
        subprocess.run([program(name), *arguments], env=self.environment, check=True, **options)

    def add(self, principal, keytab):
        self._run(
            "kadmin.local", input=f"addprinc -randkey {principal}\nktadd -k {keytab} {principal}\n".encode()
        )

    def log_in(self, principal):
        """The environment of a client that has a ticket."""
        keytab, cache = (self._directory / f"{principal}.{kind}" for kind in ("keytab", "cache"))
        self.add(principal, keytab)
        self._run("kinit", "-k", "-t", keytab, "-c", cache, principal)
        return self.environment | {"KRB5CCNAME": str(cache)}


class Issuer(contextlib.ExitStack):
    """It publishes its keys as OpenID providers do."""

    def __init__(self, identity):
        super().__init__()
        self.keys, self.requests, self.is_down = {}, 0, False
        self.rotate("first")
        issuer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.requests += 1
                self.send_response(503 if issuer.is_down else 200)
                self.end_headers()
                self.wfile.write(json.dumps(issuer._documents()[self.path]).encode())

            def log_message(self, *_):
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.cert, identity.key)
        server = self.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.callback(server.shutdown)

    def _documents(self):
        keys = [
            jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": name}
            for name, key in self.keys.items()
        ]
        discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return {"/.well-known/openid-configuration": discovery, "/keys": {"keys": keys}}

    def rotate(self, name):
        self.keys = {name: ec.generate_private_key(ec.SECP256R1())}

    def token(self, subject, key=None, algorithm="ES256", **changes):
        claims = {"iss": self.url, "sub": subject, "aud": "pooler", "scope": "db", "exp": time.time() + 600}
        given = {name: value for name, value in (claims | changes).items() if value is not None}
        ((name, own),) = self.keys.items()
        return jwt.encode(given, None if algorithm == "none" else key or own, algorithm, {"kid": name})
