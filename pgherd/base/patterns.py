"""Names in which `*` stands for any text, in the form that the workers' fnmatch() takes."""

import re


def exactly(name: str) -> str:
    return re.sub(r"[*?[\\]", r"\\\g<0>", name)


def with_stars(pattern: str) -> str:
    return "*".join(map(exactly, re.split(r"\*+", pattern)))
