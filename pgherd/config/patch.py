"""Changes to settings: merge patches, differences, and which of them are allowed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pgherd.config.backend_url import split_urls
from pgherd.config.base import MASK
from pgherd.config.keys import (
    KeyPath,
    changes_live,
    changes_over_rest,
    follow,
    format_key,
    holds_urls,
    is_secret,
    leaves,
    look_up,
)
from pgherd.config.pool import PoolSettings
from pgherd.config.settings import Settings
from pgherd.config.validation import validate
from pgherd.errors import Problem, SettingsError

MAX_DEPTH = 8


@dataclass(frozen=True)
class Difference:
    """One changed setting. Secrets are masked; None stands for "not set"."""

    path: KeyPath
    old: Any
    new: Any

    @property
    def key(self) -> str:
        return format_key(self.path)


def merge(target: Any, patch: Any, path: KeyPath = ()) -> Any:
    """A JSON merge patch (RFC 7396): tables merge, None removes, all else replaces. Changes neither."""
    if not isinstance(patch, Mapping):
        return patch
    if len(path) > MAX_DEPTH:
        raise SettingsError.at(format_key(path), "is nested deeper than any setting")
    merged = dict(target) if isinstance(target, Mapping) else {}
    for name, value in patch.items():
        if value is not None:
            merged[name] = merge(merged.get(name), value, (*path, name))
        elif name in merged:
            del merged[name]
        elif follow((*path, name))[1] is None:
            merged[name] = None  # so that validation reports the unknown key
    return merged


def _unmask(value: Any, path: KeyPath, settings: Settings, revealed: dict[str, Any]) -> Any:
    """Put back each secret that the caller has returned as it was shown."""
    if isinstance(value, Mapping):
        return {name: _unmask(item, (*path, name), settings, revealed) for name, item in value.items()}
    if value == MASK and is_secret(path):
        return look_up(revealed, path) or MASK
    if not holds_urls(path) or not isinstance(value, str | list | tuple):
        return value
    database = settings.databases.get(path[1]) if len(path) == 3 else None
    own = database.backends if database else settings.backends
    by_mask = {str(url): url.reveal() for url in (*settings.all_urls(), *own)}
    return [by_mask.get(url.strip(), url) if isinstance(url, str) else url for url in split_urls(value)]


def _echoes_max_pinned(old: PoolSettings, new: PoolSettings) -> bool:
    """Sent back as it was shown, it must go on following the size of each pool."""
    is_newly_given = "max_pinned" in new.model_fields_set - old.model_fields_set
    return is_newly_given and (new.size, new.max_pinned) == (old.size, old.max_pinned)


def apply_patch(settings: Settings, patch: Mapping[str, Any]) -> Settings:
    """The settings after a merge patch. A masked secret means "unchanged". Raises SettingsError."""
    revealed = settings.dump(reveal=True, only_given=True)
    data = _unmask(merge(revealed, patch), (), settings, revealed)
    new = validate(data)
    if _echoes_max_pinned(settings.pool, new.pool):
        return validate(merge(data, {"pool": {"max_pinned": None}}))
    return new


def differences(old: Settings, new: Settings) -> list[Difference]:
    """What differs in effect, in the order of the keys."""
    before, after = (dict(leaves(settings.dump(reveal=True))) for settings in (old, new))
    shown_before, shown_after = (dict(leaves(settings.dump())) for settings in (old, new))
    return [
        Difference(path, shown_before.get(path), shown_after.get(path))
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
    ]


def refusals(changed: Iterable[Difference], *, remote: bool) -> Iterator[Problem]:
    """The changes that a running pooler cannot take, or not over REST."""
    for difference in changed:
        if not changes_live(difference.path):
            yield Problem(difference.key, "cannot change while pgherd runs: it needs a restart")
        elif remote and not changes_over_rest(difference.path):
            yield Problem(difference.key, "cannot be changed over REST: change it in the file, and reload")
