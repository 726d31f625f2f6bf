"""The `spare` section."""

from __future__ import annotations

from importlib.metadata import entry_points
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from pgherd.config.accept import as_typed, listing, unknown_strategy
from pgherd.config.base import Count, Duration, Section, setting
from pgherd.errors import SettingsError
from pgherd.spare.rules import STRATEGIES

ENTRY_POINT_GROUP = "pgherd.spare"


class SpareSettings(Section):
    """How the number of workers follows the load."""

    strategy: Annotated[str, BeforeValidator(lambda value: as_typed(value, STRATEGIES))] = setting(
        "static",
        f"{listing(STRATEGIES)}, or an entry point in the group `{ENTRY_POINT_GROUP}`.",
        examples=list(STRATEGIES),
    )
    min: Count = setting(5, "Workers are added when fewer than this are spare.")
    max: Count = setting(10, "Workers are retired when more than this have been spare for `spare.delay`.")
    delay: Duration | None = setting(
        None,
        "How long a surplus of workers must last before they are retired. "
        "By default 5min for `lazy`, 2min for `gentle`, and otherwise 50s.",
    )
    utilisation: Annotated[float, Field(gt=0, lt=1)] = setting(
        0.5, "Under `load`, workers are added when they are busy for more than this share of their time."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise SettingsError.at("min", f"must be at most spare.max, which is {self.max}")
        if self.strategy not in STRATEGIES:
            known = (*STRATEGIES, *sorted(entry_points(group=ENTRY_POINT_GROUP).names))
            if self.strategy not in known:
                raise unknown_strategy(self.strategy, known, f"an entry point in {ENTRY_POINT_GROUP}")
        return self
