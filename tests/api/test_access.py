"""Who may use the API, and from where."""

import json
import socket
import ssl
import stat
import subprocess

import httpx
import pytest

from pgherd import Herd
from pgherd.api.client import ApiClient
from pgherd.api.connections import MAX_CONNECTIONS
from pgherd.api.discovery import find_endpoints
from pgherd.api.tokens import read_token_file
from pgherd.config import validate
from pgherd.errors import PgherdError, SettingsError
from tests.support.command import TOKEN

pytestmark = pytest.mark.python_only

READ_ONLY = {"Authorization": "Bearer a-read-only-token"}


@pytest.fixture
def operations(pooler):
    paths = pooler.get("/openapi.json")["paths"]
    return [
        (method, path.format(id=1, pid=1))
        for path in paths
        for method in paths[path]
        if path.startswith("/v1")
    ]


@pytest.fixture
def own_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PGHERD_RUNTIME_DIR", str(tmp_path / "runtime"))
    return tmp_path / "runtime"


def make_certificate(directory):
    files = {"cert_file": str(directory / "api.crt"), "key_file": str(directory / "api.key")}
    request = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=pooler", "-newkey", "ed25519"]
    outputs = ["-out", files["cert_file"], "-keyout", files["key_file"]]
    subprocess.run([*request, *outputs], check=True, capture_output=True)
    return files


def test_everything_under_v1_needs_the_token(stranger, operations):
    assert len(operations) > 20
    for method, path in [*operations, ("get", "/v1/no-such-route")]:
        for authorization in (None, "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}"):
            headers = {"Authorization": authorization} if authorization else {}
            reply = stranger.request(method, path, headers=headers)
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), (method, path)


def test_the_second_token_can_only_look(stranger, operations):
    for method, path in operations:
        status = stranger.request(method, path, headers=READ_ONLY).status_code
        assert status in ((200, 404) if method == "get" else (403,)), (method, path)
    assert stranger.get("/v1/about", headers=READ_ONLY).json()["may_write"] is False


@pytest.mark.parametrize("path", ["/", "/docs", "/openapi.json", "/healthz", "/readyz", "/metrics"])
def test_open_pages_need_no_token_on_loopback(stranger, path):
    reply = stranger.get(path)
    assert reply.status_code == 200
    assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]


def test_only_known_host_names_are_served(api):
    for host, status in {
        "localhost:1": 200,
        "LOCALHOST": 200,
        "[::1]:80": 200,
        "other.example": 421,
        "[": 421,
    }.items():
        assert api.get("/v1/stats", headers={"Host": host}).status_code == status, host


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_another_origin_can_do_nothing(api, pooler, headers):
    for method, path in [("POST", "/v1/pause"), ("OPTIONS", "/v1/config"), ("GET", "/metrics")]:
        reply = api.request(method, path, headers=headers)
        assert reply.status_code == 403
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert api.get("/v1/stats", headers={"Origin": pooler.url}).json()["paused"] == []


def test_a_large_body_is_refused_whether_or_not_its_length_is_declared(api):
    body = json.dumps({"pool": {"size": 9}}).encode() + b" " * 1_100_000
    for content in (body, iter([body])):
        reply = api.patch("/v1/config", content=content, headers={"Content-Type": "application/json"})
        assert reply.status_code == 413
    assert api.get("/v1/config").json()["pool"]["size"] == 4


def test_no_reply_holds_a_secret(api, operations, postgres):
    replies = [
        api.patch("/v1/config", json={"users": {"app": {"password": "first-secret"}}}),
        api.patch("/v1/config", json={"users": {"app": {"password": "first-secret", "max_clients": "x"}}}),
        api.patch("/v1/config", json={"backends": ["postgresql://app:first-secret@[/"]}),
        api.get("/metrics"),
        *(api.get(path) for method, path in operations if method == "get"),
    ]
    everything = "".join(reply.text for reply in replies)
    assert "users.app.password" in everything
    for secret in ("first-secret", "from-the-environment", TOKEN, "a-read-only-token", postgres.password):
        assert secret not in everything


def test_idle_connections_cannot_crowd_out_an_operator(pooler, stranger):
    idlers = [
        socket.create_connection(("127.0.0.1", pooler.api_port), 20) for _ in range(MAX_CONNECTIONS + 20)
    ]
    try:
        assert stranger.get("/healthz").status_code == 200
        assert idlers[0].recv(1) == b""
    finally:
        for idler in idlers:
            idler.close()


def test_beyond_loopback_needs_https_or_consent():
    with pytest.raises(SettingsError, match=r"api.host: is not loopback.*allow_plain_http"):
        validate({"api": {"host": "0.0.0.0"}})
    assert not validate({"api": {"host": "0.0.0.0", "allow_plain_http": True}}).api.is_loopback


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_beyond_loopback_metrics_need_a_token_too(postgres, own_directory, tmp_path, scheme):
    consent = make_certificate(tmp_path) if scheme == "https" else {"allow_plain_http": True}
    with (
        Herd(backends=[postgres.url], api={"host": "0.0.0.0", "port": 0} | consent) as herd,
        httpx.Client(base_url=herd.api_url, verify=False, trust_env=False) as stranger,
    ):
        assert herd.api_url.startswith(f"{scheme}://127.0.0.1:")
        paths, token = ("/healthz", "/metrics", "/v1/stats"), {"Authorization": f"Bearer {herd.api_token}"}
        assert [stranger.get(path).status_code for path in paths] == [200, 401, 401]
        assert [stranger.get(path, headers=token).status_code for path in paths] == [200, 200, 200]
        assert stranger.get("/v1/stats", headers=token | {"Host": "other.example"}).status_code == 421
        with ApiClient.discover() as client:
            assert client.get("/v1/about")["may_write"]


def test_a_generated_token_is_private_and_leaves_with_the_pooler(postgres, own_directory):
    with Herd(backends=[postgres.url], api={"port": 0}) as herd:
        [token_file] = own_directory.glob("*.token")
        assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
        assert token_file.read_text().strip() == herd.api_token
        with ApiClient.discover() as client:
            assert client.get("/v1/about")["may_write"]
        with pytest.raises(PgherdError, match=r"cannot serve the API .* in use"):
            Herd(backends=[postgres.url], api={"port": int(herd.api_url.rpartition(":")[2])}).start()
        leftovers = {path: path.read_bytes() for path in own_directory.iterdir()}
    assert not list(own_directory.iterdir())

    for path, content in leftovers.items():  # as after SIGKILL
        path.write_bytes(content)
    assert find_endpoints() == []


def test_https_and_a_reload_that_renews_certificate_and_token(postgres, own_directory, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("the-old-token\n")
    settings = {"port": 0, "token_file": str(token_file), "allowed_hosts": ["pooler.example"]}
    with Herd(backends=[postgres.url], api=settings | make_certificate(tmp_path)) as herd:

        def status(path, token):
            headers = {"Authorization": f"Bearer {token}", "Host": "pooler.example"}
            return httpx.get(herd.api_url + path, headers=headers, verify=False, trust_env=False).status_code

        assert (status("/metrics", "none"), status("/metrics", "the-old-token")) == (401, 200)
        token_file.unlink()
        herd.configure(pool={"size": 3})
        with pytest.raises(SettingsError, match=r"api\.token_file: cannot read"):
            herd.reload()

        make_certificate(tmp_path)
        token_file.write_text("the-new-token\n")
        herd.reload()

        assert (status("/v1/stats", "the-old-token"), status("/v1/stats", "the-new-token")) == (401, 200)
        address = ("127.0.0.1", int(herd.api_url.rpartition(":")[2]))
        assert ssl.get_server_certificate(address) == (tmp_path / "api.crt").read_text()
        with ApiClient.discover() as client:
            assert client.get("/v1/about")["may_write"]


@pytest.mark.parametrize("has_given_up_root", [False, True])
def test_commands_get_through_while_the_certificate_is_renewed(
    postgres, own_directory, tmp_path, monkeypatch, has_given_up_root
):
    def refuse(directory):
        raise PermissionError(f"{directory} is root's")

    with Herd(backends=[postgres.url], workers={"max": 1}, api={"port": 0} | make_certificate(tmp_path)):
        if has_given_up_root:
            monkeypatch.setattr("pgherd.api.discovery._make_ready", refuse)
        for _ in range(2):
            make_certificate(tmp_path)
            with ApiClient.discover() as client:
                client.post("/v1/reload")
        (tmp_path / "api.crt").unlink()
        with ApiClient.discover() as client:
            assert client.get("/v1/about")["may_write"]


@pytest.mark.parametrize(
    "content", ["secret\r\n".encode("utf-8-sig"), " secret\n\n".encode("utf-16"), b"secret"]
)
def test_a_token_file_is_read_however_it_was_saved(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    assert read_token_file(tmp_path / "token") == "secret"


@pytest.mark.parametrize("content", ["", "two secrets", "secret\nsecret", "sécret"])
def test_a_bad_token_file_is_named_but_not_quoted(tmp_path, content):
    (tmp_path / "token").write_text(content)
    with pytest.raises(ValueError, match="token must hold one token") as failure:
        read_token_file(tmp_path / "token")
    assert "cret" not in str(failure.value).replace(str(tmp_path), "")
