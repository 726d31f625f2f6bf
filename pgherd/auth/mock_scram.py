"""What any client is shown of a user's secret, and so what an unknown user must be given too."""

from __future__ import annotations

import base64
import contextlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pgherd._native import lib


class Shape(NamedTuple):
    """By default, PostgreSQL's."""

    iterations: int = 4096
    salt_size: int = 16

    @property
    def can_be_mocked(self) -> bool:
        return bool(
            0 < self.iterations <= lib.HERD_ITERATIONS_MAX and 0 < self.salt_size <= lib.HERD_DIGEST_SIZE
        )


USUAL_SHAPE = Shape()


@dataclass(frozen=True)
class ScramSample:
    """Of one cluster."""

    setting: Shape  # what its `scram_iterations` gives new secrets
    sample: tuple[Shape, ...]

    @classmethod
    def of(cls, scram_iterations: str | None, sample: Iterable[str]) -> ScramSample:
        """Each of `sample` is ITERATIONS:SALT."""
        shapes = []
        for text in sample:
            iterations, _, salt = text.partition(":")
            with contextlib.suppress(ValueError):
                shapes.append(Shape(int(iterations), len(base64.b64decode(salt))))
        return cls(Shape(int(scram_iterations or USUAL_SHAPE.iterations)), tuple(shapes))


def choose_shape(listed: Iterable[Shape], samples: Iterable[ScramSample]) -> Shape:
    """A server's own setting if that has been changed, as in PostgreSQL; otherwise the commonest."""
    counts = Counter(listed)
    for sample in samples:
        if sample.setting != USUAL_SHAPE and sample.setting.can_be_mocked:
            return sample.setting
        counts.update(sample.sample)
    fit = [shape for shape in counts if shape.can_be_mocked]
    return max(fit, key=lambda shape: (counts[shape], shape), default=USUAL_SHAPE)
