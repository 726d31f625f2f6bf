"""Backend URLs and password files, compared with libpq where it has an answer."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from pgherd.config import BackendUrl
from pgherd.config.backend_url import backends_of, overruled_parameters

pytestmark = pytest.mark.python_only


def only(url):
    (backend,) = BackendUrl(url).backends
    return backend


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:p@h:1/d",
        "postgres://u%40x:p%3A%2F%40+@h:1/d%20e",
        "postgresql://u:a?b#c@h:1",
        "postgresql://u@[2001:db8::1]:7",
        "postgresql://u@%2Frun%2Fpg:7/d",
        "postgresql:///d?host=/run/pg&port=9&user=u&password=a%26b+c",
        "postgresql://u@h:1/d?dbname=e&user=v",
        "postgresql://h?options=-c%20a.b%3D1&keepalives_idle=5&require_auth=!md5,!password",
        "postgresql://u@h?hostaddr=10.0.0.1&sslmode=verify-full&sslrootcert=/ca.pem&channel_binding=require",
    ],
)
def test_url_means_what_it_does_to_libpq(url):
    expected = conninfo_to_dict(url)
    assert {name: str(getattr(only(url), name)) for name in expected} == expected


def test_several_hosts_share_the_rest():
    backends = BackendUrl("postgresql://u@a:1,[::1],B/d?sslmode=require").backends
    assert [backend.name for backend in backends] == ["a:1", "[::1]:5432", "b:5432"]
    assert {(each.user, each.dbname, each.sslmode) for each in backends} == {("u", "d", "require")}


def test_of_several_urls_for_a_server_the_strictest_terms_hold():
    lax = BackendUrl("postgresql://u@h")
    strict = BackendUrl("postgresql://v@h?sslmode=verify-full&sslrootcert=/ca&channel_binding=require")
    for urls in ((lax, strict), (strict, lax)):
        [backend] = backends_of(urls)
        assert (backend.sslmode, backend.sslrootcert, backend.channel_binding) == (
            "verify-full",
            "/ca",
            "require",
        )
        assert backend.user == urls[0].backends[0].user and overruled_parameters(urls) == {}


def test_id_depends_on_the_server_alone():
    assert only("postgresql://a:x@h/d").id == only("postgresql://b@H:5432").id != only("postgresql://h:1").id


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("host=h port=1", "must be a URL"),
        ("postgresql://h:0", "port must be from 1 to 65535"),
        ("postgresql://::1", "IPv6 address in brackets"),
        ("postgresql://h?ssl_mode=require", "did you mean sslmode"),
        ("postgresql://h?sslmode=yes", "sslmode must be one of disable, allow"),
        ("postgresql://u:100%@h", "write a literal % as %25"),
        ("postgresql://a,b,c?port=1,2", "as many ports"),
        ("postgresql://h?sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("postgresql://h?keepalives_count=200", "keepalives_count must be a whole number from 0 to 127"),
        ("postgresql://h?require_auth=md5,!none", "all or none with !"),
        ("postgresql://h?connect_timeout=soon", "connect_timeout must be seconds"),
        (f"postgresql://?host=/{'d' * 100}", "longer than 107 bytes"),
    ],
)
def test_bad_url_is_explained(url, expected):
    with pytest.raises(ValueError, match=expected):
        BackendUrl(url)


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_password_is_read_back_and_masked(ending):
    password = f"hunter2{ending}"
    for form in ("postgresql://u:{}@h", "postgresql://u@h?password={}&sslmode=allow"):
        url = BackendUrl(form.format(quote(password, safe="")))
        assert url.backends[0].password == password
        assert str(url) == form.format("**********")
        assert "hunter2" not in repr(url) + repr(url.backends)


@given(st.text("postgreql:/@[]?&=,%0a.h-", max_size=20))
def test_any_text_is_a_url_or_a_value_error(text):
    try:
        url = BackendUrl(f"postgresql://{text}")
    except ValueError:
        return
    assert all(backend.host and 0 < backend.port < 65536 for backend in url.backends)


@pytest.fixture
def passfile(tmp_path, monkeypatch):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    path = tmp_path / "pgpass"
    monkeypatch.setenv("PGPASSFILE", str(path))
    lines = [
        "#h:*:*:*:comment",
        "h:1:*:u:one",
        r"\:\:1:*:*:u:a\:b\\c",
        "localhost:*:*:*:local",
        "*:*:d:*:any",
    ]
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    path.chmod(0o600)
    return path


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("postgresql://u@h:1", "one"),
        ("postgresql://u@h:2", None),
        ("postgresql://v@h:1", None),
        ("postgresql://u@[::1]", "a:b\\c"),
        ("postgresql://v@", "local"),
        ("postgresql://v@other/d", "any"),
        ("postgresql://u:own@h:1", "own"),
        ("postgresql://u@h:1?stored_secrets=off", None),
    ],
)
def test_password_file(passfile, url, password):
    assert only(url).find_password() == password


def test_password_file_that_others_can_read_is_ignored(passfile, caplog):
    passfile.chmod(0o644)
    assert only("postgresql://u@h:1").find_password() is None
    assert "mode 0600" in caplog.text


def test_pgpassword_comes_between_the_url_and_the_file(passfile, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "variable")
    assert only("postgresql://u@h:1").find_password() == "variable"
    assert only("postgresql://u:own@h:1").find_password() == "own"
    assert only("postgresql://u@h:1?stored_secrets=off").find_password() is None
