"""The `applications.PATTERN` tables."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pgherd.config.base import Count, Section, setting
from pgherd.config.pool import MAX_POOL_SIZE
from pgherd.errors import SettingsError

MAX_APPLICATION_TABLES = 256


class ApplicationSettings(Section):
    """The clients whose `application_name` matches, together. `*` is any text; the longest match holds."""

    max_servers: Count = setting(0, "The most server connections that they use at once, over all pools.")
    reserved_servers: Annotated[int, Field(ge=0, le=MAX_POOL_SIZE)] = setting(
        0, "Server connections of each pool that no other application may use."
    )
    weight: Annotated[int, Field(ge=1, le=10000)] = setting(
        1, "Their share of a full pool, against that of each other application."
    )

    @model_validator(mode="after")
    def _check_reserve(self) -> Self:
        if 0 < self.max_servers < self.reserved_servers:
            raise SettingsError.at(
                "reserved_servers", f"must not be more than max_servers, which is {self.max_servers}"
            )
        return self


def precedence(pattern: str) -> tuple[int, int, str]:
    """Of the patterns that match a name, the least holds."""
    return -len(pattern.replace("*", "")), pattern.count("*"), pattern
