"""What the herds of a pytest run need to know of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from pgherd.herd.embedded import Embedded
    from pgherd.model import Stats
    from pgherd.testing.audit import AuditFinding
    from pgherd.testing.stage import Patch
    from pgherd.testing.template import Template


class RunningTest(Protocol):
    first_stats: dict[Embedded, Stats]

    @property
    def audit_level(self) -> str: ...

    def take_findings(self) -> list[AuditFinding]: ...


@dataclass
class RunState:
    template: Template
    test: RunningTest | None = None
    # What fixtures of wider scope have configured, each through the herd of its database.
    lasting_patches: list[tuple[str, Patch]] = field(default_factory=list)
    released: set[str] = field(default_factory=set)
