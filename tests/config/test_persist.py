"""Writing a patch into the settings file."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgherd.config import Sources, apply_patch
from pgherd.config.base import MASK
from pgherd.config.persist import PersistError, save_patch

pytestmark = pytest.mark.python_only


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "pgherd.toml"
    path.touch(0o600)
    return path


def save(file, patch, **others):
    sources = Sources(file, **others)
    return save_patch(sources, patch, apply_patch(sources.load(), patch))


@pytest.mark.parametrize(
    "text",
    [
        "# nothing yet",
        "[pool]\nsize = 3 # kept\nquery_timeout = 1\n\n[log]\n",
        "pool.size = 3 # kept\npool.query_timeout = 1\n",
        "pool = {size = 3, query_timeout = 1} # kept\nusers = {old = {max_clients = 1}}\n",
        "[users.old] # kept\n[pool]\n[users.other.pool]\nsize = 2\n",
        "[databases.a]\n[log] # kept\n[databases.b]\npool.size = 1\n",
    ],
)
def test_the_file_then_gives_the_new_settings_whatever_its_layout(file, text):
    file.write_text(text)
    patch = {
        "backends": ["postgresql://app@127.0.0.1:5433"],
        "pool": {"size": "9", "wait_timeout": "5min", "query_timeout": None},
        "users": {"first.last": {"password": 'a"\n]b', "pool": {"mode": "statement"}}, "bare": {}},
        "databases": {"b": {"pool": {"min_size": 1}}},
    }
    wanted = apply_patch(Sources(file).load(), patch)
    assert save(file, patch) == []

    assert Sources(file).load().dump(reveal=True) == wanted.dump(reveal=True)
    assert tomllib.loads(file.read_text())["pool"] == {"size": 9, "wait_timeout": "5min"}
    assert text[text.index("#") :][:6] in file.read_text()


DOTTED_KEYS = [
    'backends = ["postgresql://pooler@127.0.0.1:5433"]',
    'pool.mode = "transaction"',
    "pool.size = 50",
    "users.app.max_clients = 3",
    "users.dba.pool.size = 2",
    'databases.reports.dbname = "app"',
    "databases.reports.max_clients = 7",
]
TAILS = ["", "\n[log]\nformat = 'json'\n[users.carol.pool]\nsize = 1\n"]
PATCHES = [
    {"users": {"bob": {"max_clients": 5}}},
    {"users": {"first.last": {}}},
    {"users": {"app": {"max_clients": None}}},
    {"users": {"app": {"pool": {"size": 4}}, "dba": None}},
    {"users": {"dba": {"pool": {"size": None}}}},
    {"databases": {"shop": {"dbname": "app"}}},
    {"databases": {"reports": {"pool": {"size": 9}}}},
    {"pool": {"size": None, "min_size": 1}, "log": {"level": "debug"}},
]


@settings(max_examples=60)
@given(
    st.permutations(DOTTED_KEYS),
    st.lists(st.sampled_from(PATCHES), min_size=1, max_size=3),
    st.sampled_from(TAILS),
)
def test_saving_among_dotted_keys_changes_nothing_else(tmp_path_factory, lines, patches, tail):
    file = tmp_path_factory.mktemp("dotted") / "pgherd.toml"
    file.write_text("\n".join(lines) + tail)
    for patch in patches:
        wanted = apply_patch(Sources(file).load(), patch)
        save(file, patch)
        assert Sources(file).load().dump() == wanted.dump()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encoding_and_line_endings_are_kept(file, encoding):
    file.write_bytes("# größer\r\n[pool]\r\nsize = 3\r\n".encode(encoding))
    save(file, {"pool": {"size": 4}})
    assert file.read_bytes() == "# größer\r\n[pool]\r\nsize = 4\r\n".encode(encoding)


def test_a_link_stays_a_link(file):
    link = file.with_name("link.toml")
    link.symlink_to(file)
    save(link, {"pool": {"size": 4}})
    assert link.is_symlink() and file.read_text().strip() == "[pool]\nsize = 4"


def test_a_secret_from_elsewhere_is_never_written(file):
    environment = {
        "PGHERD_USERS__APP__PASSWORD": "hush",
        "PGHERD_BACKENDS": "postgresql://app:hush@127.0.0.1",
    }
    masked = f"postgresql://app:{MASK}@127.0.0.1"
    patch = {"backends": [masked], "users": {"app": {"password": MASK, "max_clients": 2}}}
    save(file, patch, environment=environment)
    with pytest.raises(PersistError, match="not the file's"):
        save(file, {"backends": [masked, "postgresql://app@127.0.0.1:5433"]}, environment=environment)
    assert tomllib.loads(file.read_text()) == {"users": {"app": {"max_clients": 2}}}


def test_the_files_own_password_survives_a_new_backend(file):
    own, other = "postgresql://app:hush@127.0.0.1", "postgresql://app@127.0.0.1:5433"
    file.write_text(f'backends = ["{own}"]\n')
    save(file, {"backends": [own.replace("hush", MASK), other]})
    assert tomllib.loads(file.read_text()) == {"backends": [own, other]}


def test_it_warns_of_a_flag_that_wins_and_of_a_readable_secret(file):
    file.chmod(0o644)
    patch = {"pool": {"size": 4}, "users": {"app": {"password": "hush"}}}
    flag, secret = save(file, patch, assignments=["pool.size=3"])
    assert "pool.size is also given by --set" in flag and "every user may read" in secret


def test_a_file_that_would_not_load_is_not_written(file):
    file.write_text("[workers]\nmax = 2\n")
    running = apply_patch(Sources(file).load(), {"workers": {"max": 9, "min": 5}})
    with pytest.raises(PersistError, match=r"would not load: workers\."):
        save_patch(Sources(file), {"workers": {"min": 5}}, running)
    assert [path.read_text() for path in file.parent.iterdir()] == ["[workers]\nmax = 2\n"]


def test_without_a_file_it_says_so():
    with pytest.raises(PersistError, match="started without one"):
        save(None, {"pool": {"size": 4}})


def test_a_default_that_follows_another_key_is_written_once_it_differs(file):
    save(file, {"pool": {"size": 40, "max_pinned": 15}})
    assert Sources(file).load().pool.max_pinned == 15


def test_an_edit_that_awaits_a_reload_is_safe_from_rest(file):
    file.write_text('[auth]\nmethod = "trust"\n')
    running = Sources(file).load()
    edited = '[auth]\nmethod = "md5"\nhba_file = "hba.conf"\n'
    file.write_text(edited)

    save_patch(Sources(file), {"auth": {"method": "trust", "hba_file": None}}, running)
    with pytest.raises(PersistError, match=r"it has auth\.method, which cannot be changed over REST"):
        save_patch(Sources(file), {"auth": None}, apply_patch(running, {"auth": None}))
    assert file.read_text() == edited


def test_it_warns_of_a_removed_user_that_comes_back_and_of_a_readable_url(file):
    file.chmod(0o644)
    patch = {"users": {"app": None}, "backends": ["postgresql://app:hush@127.0.0.1"]}
    user, url = save(file, patch, environment={"PGHERD_USERS__APP__PASSWORD": "hush"})
    assert "is also given by PGHERD_USERS__APP__PASSWORD" in user and "every user may read" in url


def test_a_file_that_names_reuse_unnamed_opens_whole_and_can_be_saved_to(file):
    file.write_text(
        "[pool]\nreuse_unnamed = true\nsize = 7\n"
        "[databases.shop.pool]\nreuse_unnamed = false\nsize = 8\n"
        "[users.app]\npool = { reuse_unnamed = true, size = 9 }\n"
    )
    save(file, {"pool": {"min_size": 1}})
    settings = Sources(file, assignments=["pool.reuse_unnamed=true"]).load()
    assert settings.dump(only_given=True) == {
        "pool": {"size": 7, "min_size": 1},
        "databases": {"shop": {"pool": {"size": 8}}},
        "users": {"app": {"pool": {"size": 9}}},
    }
