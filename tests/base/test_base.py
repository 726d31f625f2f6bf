"""The plumbing's own promises."""

import os

import pytest

from pgherd.auth.files import read_text
from pgherd.base import bounded_dict
from pgherd.base.linux import sealed_memory, shared_memory
from pgherd.base.text_files import decode
from pgherd.errors import SettingsError

pytestmark = pytest.mark.python_only


def test_a_full_dict_forgets_what_was_written_longest_ago(monkeypatch):
    monkeypatch.setattr(bounded_dict, "MAX_ENTRIES", 2)
    entries = bounded_dict.BoundedDict()
    for key in "abac":
        entries[key] = None
    assert list(entries) == ["a", "c"]


def test_nobody_can_change_sealed_memory_or_resize_shared_memory():
    with (
        open(sealed_memory("test", b"fixed"), "rb") as sealed,
        open(shared_memory("test", 8), "rb") as shared,
    ):
        assert sealed.read() == b"fixed" and os.pwrite(shared.fileno(), b"x", 0) == 1
        with pytest.raises(PermissionError):
            os.pwrite(sealed.fileno(), b"x", 0)
        with pytest.raises(PermissionError):
            os.ftruncate(shared.fileno(), 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_says_how_to_read_a_file(encoding):
    assert decode("\ufeffgröße\r\nb\rc".encode(encoding), "strict") == "größe\nb\nc"


def test_utf_16_that_is_cut_short_is_named(tmp_path):
    (tmp_path / "users").write_bytes("text".encode("utf-16")[:-1])
    with pytest.raises(SettingsError, match=r"auth\.users_file: .* is not a text file"):
        read_text(str(tmp_path / "users"), "auth.users_file")
