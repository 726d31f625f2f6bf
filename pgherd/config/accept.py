"""The `accept` section."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from pgherd.config.base import FilePath, Name, Positive, Section, setting
from pgherd.errors import SettingsError

ACCEPT_STRATEGIES = ("auto", "herd", "serial", "lifo", "exclusive", "reuseport")


def as_typed(value: Any, built_in: Iterable[str]) -> Any:
    """Forgive the spacing of a strategy's name, and the case of one that is built in."""
    if not isinstance(value, str):
        return value
    name = value.strip()
    return name.lower() if name.lower() in built_in else name


def listing(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def unknown_strategy(name: str, known: Sequence[str], plugins: str) -> SettingsError:
    close = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f' (did you mean "{close[0]}"?)' if close else ""
    return SettingsError.at("strategy", f"must be one of {', '.join(known)}, or {plugins}{hint}")


class AcceptSettings(Section):
    """Which workers wait for new connections."""

    strategy: Annotated[str, BeforeValidator(lambda value: as_typed(value, ACCEPT_STRATEGIES))] = setting(
        "auto",
        f"{listing(ACCEPT_STRATEGIES)}, or a name in `accept.plugins`.",
        examples=list(ACCEPT_STRATEGIES),
    )
    wake: Literal["one", "all"] = setting(
        "one",
        "Under `serial` and `lifo`, whether a free token goes to the next waiter, or is offered to all.",
    )
    auto_threshold: Positive = setting(
        64, "From this many one-client workers on, `auto` is `lifo` until it has load to measure."
    )
    plugins: dict[Name, FilePath] = setting(
        dict, "Further strategies: for each name, the path of a shared library.", remote=False
    )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in self.plugins:
            if name.lower() in ACCEPT_STRATEGIES:
                raise SettingsError.at(f"plugins.{name}", "is the name of a strategy that is built in")
        known = (*ACCEPT_STRATEGIES, *self.plugins)
        if self.strategy not in known:
            raise unknown_strategy(self.strategy, known, "a name that the file lists in accept.plugins")
        return self
