"""The requests and replies of the routes for tests."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pgherd.testing.budgets import Repeat
from pgherd.testing.capture import Connection
from pgherd.testing.faults import Fault, Faults
from pgherd.testing.sql_text import Matching

Text = Annotated[str, Field(max_length=1000)]


class Request(BaseModel):
    # A misspelt `matching` or `database` must not come to mean "all".
    model_config = ConfigDict(extra="forbid")


class Scoped(Request):
    database: Text | None = Field(None, description="The name of a test database; by default, all.")


class Aimed(Scoped):
    matching: Text | None = Field(None, description="Text to find in the SQL, whatever the case and spacing.")
    pattern: re.Pattern[str] | None = Field(None, description="A regular expression, in place of `matching`.")
    times: int | None = Field(None, ge=1, description="Spare all but the first so many.")

    @model_validator(mode="after")
    def _check_one_aim(self) -> Self:
        if self.matching is not None and self.pattern is not None:
            raise ValueError("give matching or pattern, not both")
        return self

    @property
    def aim(self) -> Matching:
        return self.pattern or self.matching


class Fail(Aimed):
    kind: Literal["fail"]
    sqlstate: Text
    message: Text = ""

    def impose(self, faults: Faults) -> Fault:
        return faults.fail(self.sqlstate, matching=self.aim, times=self.times, message=self.message)


class AddLatency(Aimed):
    kind: Literal["add_latency"]
    seconds: float = Field(ge=0, le=86400)

    def impose(self, faults: Faults) -> Fault:
        return faults.add_latency(self.seconds, matching=self.aim, times=self.times)


class Stall(Aimed):
    kind: Literal["stall"]

    def impose(self, faults: Faults) -> Fault:
        return faults.stall(matching=self.aim, times=self.times)


class LoseCommitReply(Aimed):
    kind: Literal["lose_commit_reply"]
    times: int | None = Field(1, ge=1, description="Spare all but the first so many.")

    def impose(self, faults: Faults) -> Fault:
        return faults.lose_commit_reply(matching=self.aim, times=self.times)


class DropClients(Scoped):
    kind: Literal["drop_clients"]

    def impose(self, faults: Faults) -> None:
        faults.drop_clients()


class ForAllDatabases(Request):
    kind: Literal["drop_servers", "restart_postgres", "kill_worker", "exhaust_pool", "refuse_connections"]

    def impose(self, faults: Faults) -> Fault | None:
        outcome = getattr(faults, self.kind)()
        return outcome if isinstance(outcome, Fault) else None


FaultRequest = Fail | AddLatency | Stall | LoseCommitReply | DropClients | ForAllDatabases


class FaultReport(BaseModel):
    id: int | None = Field(description="Null for a fault that happens once, and is over.")
    kind: str
    hits: int = Field(description="How many statements it has hit.")


class TestDatabase(BaseModel):
    name: str
    url: str = Field(description="Through the pooler.")
    direct_url: str = Field(description="Straight to PostgreSQL. It changes at a reset.")
    role_url: str | None = Field(description="Through the pooler, as a user to whom row security applies.")
    host: str
    port: int
    user: str
    password: str | None


class CaptureReport(BaseModel):
    id: int
    statements: list[str]
    queries: list[str] = Field(description="`statements` without BEGIN, COMMIT, ROLLBACK and savepoints.")
    repeats: list[Repeat] = Field(description="The queries that ran more than once, whatever their values.")
    transactions: list[list[str]]
    connections: list[Connection]
