"""The `spare` section."""

from __future__ import annotations

from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from pgherd.config.accept import as_typed, unknown_strategy
from pgherd.config.base import Count, Duration, Section, setting
from pgherd.errors import SettingsError

if TYPE_CHECKING:
    from pgherd.config.settings import Settings

ENTRY_POINT_GROUP = "pgherd.spare"
COUNTING_STRATEGIES = ("lazy", "gentle", "aggressive")
SPARE_STRATEGIES = ("static", *COUNTING_STRATEGIES, "load")


class SpareSettings(Section):
    """How the number of workers follows the load."""

    strategy: Annotated[str, BeforeValidator(lambda value: as_typed(value, SPARE_STRATEGIES))] = setting(
        "static",
        "`static`, `lazy`, `gentle`, `aggressive`, `load`, or an entry point in the group `pgherd.spare`.",
        examples=list(SPARE_STRATEGIES),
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
        if self.strategy not in SPARE_STRATEGIES:
            known = (*SPARE_STRATEGIES, *sorted(entry_points(group=ENTRY_POINT_GROUP).names))
            if self.strategy not in known:
                raise unknown_strategy(self.strategy, known, f"an entry point in {ENTRY_POINT_GROUP}")
        return self

    def check_against(self, settings: Settings) -> None:
        has_limit = settings.workers.clients_per_worker != 0
        if self.strategy in COUNTING_STRATEGIES and not has_limit:
            raise SettingsError.at(
                "spare.strategy",
                f'"{self.strategy}" counts spare workers, and with no client limit every worker is '
                'always spare: use "load", or set workers.clients_per_worker',
            )
