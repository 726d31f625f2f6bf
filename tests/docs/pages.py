"""The manual's Markdown, taken apart into code blocks, spans of code in the prose, links and anchors."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_PART = re.compile(
    r"""^(?P<margin>[ ]*)(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<fenced>.*?)^(?P=margin)(?P=fence)$
      | (?<=\n\n)(?P<indented>(?:[ ]{4}[^\n]+\n)+)
      | ^\#+[ ](?P<heading>[^\n]+)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    place: str  # as a link would give it: "api.md#commands"
    language: str
    text: str


class Page:
    def __init__(self, path, text=None):
        self.path = path
        self.name = path.name
        self.blocks = []
        self.anchors = []
        self.prose = _PART.sub(self._take, path.read_text(encoding="utf-8") if text is None else text)
        assert "```" not in self.prose, f"{path} has a fence that is not closed"

    def _take(self, part):
        if part["heading"]:
            self.anchors.append(re.sub(r"[^\w\- ]", "", part["heading"].lower()).replace(" ", "-"))
            return part[0]
        language, text = ("sh", part["indented"]) if part["indented"] else (part["language"], part["fenced"])
        self.blocks.append(Block(f"{self.name}#{self.anchors[-1]}", language, textwrap.dedent(text)))
        return ""

    @property
    def spans(self):
        return [" ".join(span.replace("\\|", "|").split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", self.prose))

    def table(self, first_heading):
        """The rows of the table whose first column has this heading, as lists of cells."""
        rows = re.search(rf"^\| {re.escape(first_heading)} \|.*\n.*\n((?:\|.*\n)+)", self.prose, re.MULTILINE)
        return [re.split(r"(?<!\\)\|", row)[1:-1] for row in rows[1].splitlines()]


PAGES = {
    path.name: Page(path)
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]
