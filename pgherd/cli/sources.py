"""The arguments by which a command is given settings."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pgherd.config import Sources
from pgherd.errors import SettingsError


def settings_arguments(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command FILE, --backend and --set. It gets them, and the environment, as `sources`."""

    @click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
    @click.option("--backend", "backends", multiple=True, metavar="URL", help="A node of the cluster.")
    @click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a setting.")
    @functools.wraps(function)
    def with_sources(
        file: Path | None, backends: tuple[str, ...], assignments: tuple[str, ...], **options: Any
    ) -> None:
        if str(file).lower().startswith(("postgres:/", "postgresql:/")):  # it may hold a password
            raise SettingsError.at("", "FILE is a settings file: give a URL as --backend URL")
        function(sources=Sources(file, dict(os.environ), backends, assignments), **options)

    return with_sources
