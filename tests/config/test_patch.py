"""Merge patches, and which changes a running pooler takes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgherd.config import apply_patch, differences, validate
from pgherd.config.keys import known_keys, nest
from pgherd.config.patch import refusals
from pgherd.config.remote_backends import confine_new_backends
from pgherd.errors import SettingsError

pytestmark = pytest.mark.python_only

URL = "postgresql://u:hunter2@old?sslmode=require"
SETTINGS = validate(
    {"backends": [URL], "pool": {"size": 8}, "users": {"app": {"password": "hunter2"}, "b": {}}}
)


def changes(patch):
    return {item.key: (item.old, item.new) for item in differences(SETTINGS, apply_patch(SETTINGS, patch))}


def test_patch_merges_and_derived_defaults_follow():
    assert changes({"pool": {"size": 4}}) == {"pool.size": (8, 4), "pool.max_pinned": (6, 3)}


def test_null_restores_a_default_or_removes_an_entry():
    patched = apply_patch(
        SETTINGS, {"pool": {"size": None, "mode": None}, "users": {"b": None, "absent": None}}
    )
    assert (patched.pool.size, list(patched.users)) == (20, ["app"])


def test_null_for_an_unknown_key_is_reported():
    with pytest.raises(SettingsError, match=r"did you mean pool\.size"):
        apply_patch(SETTINGS, {"pool": {"sise": None}})


def test_masked_secrets_sent_back_are_unchanged():
    assert "hunter2" not in repr(SETTINGS.dump()) + repr(SETTINGS) + SETTINGS.model_dump_json()
    assert changes(SETTINGS.dump()) == {}


def test_changed_secret_shows_as_a_masked_difference():
    assert changes({"users": {"app": {"password": "new"}}}) == {"users.app.password": ("**********",) * 2}


@pytest.mark.parametrize(
    "patch",
    [
        {"users": {"other": {"password": "**********"}}},
        {"backends": ["postgresql://u:**********@elsewhere?sslmode=require"]},
    ],
)
def test_mask_never_moves_a_secret(patch):
    with pytest.raises(SettingsError, match="masked"):
        apply_patch(SETTINGS, patch)


@pytest.mark.parametrize(
    ("patch", "locally", "remotely"),
    [
        ({"pool": {"size": 1}, "users": {"new": {"password": "x"}}}, [], []),
        ({"auth": {"method": "trust"}}, [], ["auth.method"]),
        ({"users": {"new": {"server_password_file": "/x"}}}, [], ["users.new.server_password_file"]),
        ({"api": {"port": 1}}, ["api.port"], ["api.port"]),
    ],
)
def test_refusals_name_the_key(patch, locally, remotely):
    changed = differences(SETTINGS, apply_patch(SETTINGS, patch))
    assert [problem.key for problem in refusals(changed, remote=False)] == locally
    assert [problem.key for problem in refusals(changed, remote=True)] == remotely


def remotely(settings, patch):
    return confine_new_backends(settings, apply_patch(settings, patch))


def test_host_added_remotely_gets_no_stored_secret(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "stored")
    added = remotely(SETTINGS, {"databases": {"d": {"backends": ["postgresql://u@new?stored_secrets=on"]}}})
    assert [backend.find_password() for backend in added.all_backends()] == ["hunter2", None]
    again = remotely(added, {"backends": [URL, "postgresql://u@new"]})
    assert [backend.stored_secrets for backend in again.all_backends()] == [True, False]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u@old",
        "postgresql://u@old?sslmode=require&require_auth=password",
        "postgresql://u@new?passfile=/tmp/x",
        "postgresql://u@new?sslkey=/tmp/x",
    ],
)
def test_remote_url_may_not_name_files_or_weaken_a_host(url):
    with pytest.raises(SettingsError, match="backends: cannot be changed over REST"):
        remotely(SETTINGS, {"backends": [url]})


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner), max_leaves=4
)


@given(st.sampled_from(list(known_keys())), VALUES)
def test_any_value_gives_settings_that_read_back_or_a_settings_error(path, value):
    try:
        patched = apply_patch(SETTINGS, nest(path, value))
    except SettingsError as error:
        assert all(problem.key for problem in error.problems)
    else:
        assert differences(patched, apply_patch(patched, {})) == []


def test_url_that_was_overruled_cannot_be_promoted_remotely():
    weak = "postgresql://u@old?sslmode=disable"
    settings = validate({"backends": [URL], "databases": {"d": {"backends": [weak]}}})
    assert remotely(settings, {"pool": {"size": 1}}).all_backends() == settings.all_backends()
    with pytest.raises(SettingsError, match="a weaker sslmode"):
        remotely(settings, {"backends": [weak]})


def test_masked_url_is_kept_in_a_text_with_commas():
    patched = apply_patch(SETTINGS, {"backends": f"{SETTINGS.backends[0]}, postgresql://u@new"})
    assert [url.reveal() for url in patched.backends] == [URL, "postgresql://u@new"]


def test_settings_sent_back_leave_max_pinned_following_each_pool():
    settings = validate({"databases": {"small": {"pool": {"size": 4}}}})
    assert apply_patch(settings, settings.dump()).pool_rules("small", "app").max_pinned == 3
    assert apply_patch(settings, {"pool": {"max_pinned": 2}}).pool_rules("small", "app").max_pinned == 2
