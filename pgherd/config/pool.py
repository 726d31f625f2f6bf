"""The `pool` section, and the part of it that a database or a user may override."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    create_model,
    model_validator,
)

from pgherd.config.base import Count, Duration, Positive, Section, Size, TextList, setting

MAX_POOL_SIZE = 16384  # a worker has this many server entries on the scoreboard
MAX_TRACKED_SETTINGS = 64

_SETTING_NAME = re.compile(r"[^\W\d][\w$]*(\.[^\W\d][\w$]*)*")


def _check_setting_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > MAX_TRACKED_SETTINGS:
        raise ValueError(f"must have at most {MAX_TRACKED_SETTINGS} names")
    for name in names:
        if not _SETTING_NAME.fullmatch(name) or len(name.encode()) > 127:
            raise ValueError(f"{name!r} is not the name of a PostgreSQL setting, such as 'app.tenant'")
    return tuple(name.lower() for name in names)


def _check_backend_limit(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """One message, in place of one for each alternative."""
    with contextlib.suppress(ValidationError):
        if not isinstance(value, bool):
            return handler(value.strip().lower() if isinstance(value, str) else value)
    raise ValueError('must be "auto", or a whole number; 0 is no limit')


class _PoolSection(Section):
    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        """Files of 0.1.0 may have `reuse_unnamed`. What is safe of it is now always done."""
        if isinstance(data, Mapping):
            return {name: value for name, value in data.items() if name != "reuse_unnamed"}
        return data


class PoolRules(_PoolSection):
    """The settings of one pool: the connections to one backend, for one database and user."""

    mode: Literal["session", "transaction", "statement"] = setting(
        "session", "How long a client keeps a server connection."
    )
    size: Annotated[int, Field(ge=1, le=MAX_POOL_SIZE)] = setting(
        20, "The most server connections for one backend, database and user, over all workers."
    )
    min_size: Count = setting(0, "Server connections kept open without clients; `size` caps it.")
    wait_timeout: Duration = setting("2min", "How long a client waits for a server before it gets an error.")
    wait_notice: Duration = setting("5s", "A client that has waited this long gets a NOTICE.")
    failover_timeout: Duration = setting(
        "30s", 'How long a client waits while no backend can be reached; `"1ms"` fails at once.'
    )
    idle_in_transaction_timeout: Duration = setting(
        0, "Disconnect a client that stays idle in a transaction for this long."
    )
    client_idle_timeout: Duration = setting(0, "Disconnect a client that stays idle for this long.")
    query_timeout: Duration = setting(0, "Cancel a statement that runs for this long.")
    transaction_timeout: Duration = setting(0, "Disconnect a client whose transaction lasts this long.")
    server_idle_timeout: Duration = setting("10min", "Close a server connection that stays idle this long.")
    server_lifetime: Duration = setting("1h", "Close a server connection of about this age, once it is idle.")
    session_state: Literal["carry", "pin", "reject"] = setting(
        "carry",
        "In transaction mode, `carry` takes settings from server to server and pins for state that cannot "
        "move; `pin` pins for settings too; `reject` answers what would pin with an error.",
    )
    max_pinned: Count = setting(
        15,
        "The most pinned clients; others wait their turn. By default three quarters of `size`, at least 1.",
    )
    track_settings: Annotated[TextList, AfterValidator(_check_setting_names)] = setting(
        (), "Settings to read back after every transaction. pgherd finds changed settings without it."
    )
    server_statements: Annotated[int, Field(ge=1, le=2000)] = setting(
        256, "Prepared statements kept on one server connection."
    )
    client_statement_bytes: Size = setting("64MB", "The size of all the prepared statements of one client.")
    hold_after_write: bool = setting(
        False,
        "Keep a client on its server from a write to its next statement, for `currval` in stored code.",
    )
    application_name_add_host: bool = setting(
        False, "Add the client's address and port to the `application_name` that it logs in with."
    )
    reads: Literal["primary", "declared", "auto"] = setting(
        "primary",
        "What goes to standbys: nothing; transactions that are `declared` read-only; or, with `auto`, single "
        "statements that only read too.",
    )
    read_consistency: Literal["pooler", "client", "eventual"] = setting(
        "pooler",
        "A read on a standby sees every write through this `pooler`; those of its own `client`; or, with "
        "`eventual`, whatever is older than `cluster.max_lag`.",
    )
    standby_wait: Duration = setting(
        "20ms", "How long a read waits for a standby to catch up, before the primary answers it."
    )
    shuffle: bool = setting(False, "For tests: give each transaction a different server connection.")

    @model_validator(mode="after")
    def _derive_max_pinned(self) -> Self:
        # Not through assignment, which would count it as given: it must go on following `size`.
        if "max_pinned" not in self.model_fields_set:
            self.__dict__["max_pinned"] = max(1, self.size * 3 // 4)
        return self


class PoolSettings(PoolRules):
    """How server connections are shared."""

    backend_limit: Annotated[Count | Literal["auto"], WrapValidator(_check_backend_limit)] = setting(
        "auto",
        "The most server connections of all pools on one backend together. `auto` takes a fair part of the "
        "room that the server has.",
    )
    prewarm: bool = setting(
        True, "Open `min_size` connections for each listed database and user, before any client has come."
    )
    max_pools: Annotated[Positive, Field(le=2048)] = setting(1024, "The most pools at once.")
    wake: Literal["one", "all"] = setting(
        "one", "Whether a free connection is given to the next waiting worker, or offered to all of them."
    )
    pause_timeout: Duration = setting("30s", "A pause that is not quiet after this long is undone.")


def _optional_rules() -> dict[str, Any]:
    return {
        name: (field.rebuild_annotation() | None, setting(None, field.description or ""))
        for name, field in PoolRules.model_fields.items()
    }


if TYPE_CHECKING:

    class PoolOverrides(Section):
        """Has every field of `PoolRules`; None inherits."""

else:
    PoolOverrides = create_model(
        "PoolOverrides",
        __base__=_PoolSection,
        __module__=__name__,
        __doc__="Pool settings that differ from the general ones.",
        **_optional_rules(),
    )
