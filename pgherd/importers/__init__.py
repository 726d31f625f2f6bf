"""Turn the settings of PgBouncer or Pgpool-II into pgherd's."""

import re
from pathlib import Path

from pgherd.errors import SettingsError
from pgherd.importers import pgbouncer, pgpool
from pgherd.importers.loading import try_loading
from pgherd.importers.source import Files, SourceError
from pgherd.importers.translation import Translation

TRANSLATORS = {"pgbouncer": pgbouncer.translate, "pgpool": pgpool.translate}


def import_file(path: Path, kind: str | None = None) -> Translation:
    """Raises SettingsError if the file cannot be read at all. Other faults are the result's `problems`."""
    translation = Translation()
    try:
        TRANSLATORS[kind or _recognise(path)](path, translation)
    except SourceError as error:
        raise SettingsError.at("", str(error)) from None
    try_loading(translation)
    return translation


def _recognise(path: Path) -> str:
    lines = [line for _, line in Files().lines(path)]
    if not lines:
        raise SourceError(f"{path} is empty")
    if any(re.match(r"\[|%include|;", line) for line in lines):
        return "pgbouncer"
    pgpool_keys = r"#?\s*(backend_|num_init_children|listen_addresses|pcp_|include)"
    if "pgpool" in path.name.lower() or any(re.match(pgpool_keys, line, re.IGNORECASE) for line in lines):
        return "pgpool"
    raise SourceError(f"{path} looks like neither pgbouncer.ini nor pgpool.conf: say which with --format")
