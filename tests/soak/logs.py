"""Following a log as it is written."""

import re
from collections import deque

_CHATTER = re.compile(r'DEBUG|"debug"|is pinned to|connection (received|authenticated)')


class Log:
    def __init__(self, path):
        self.path = path
        self.latest = deque(maxlen=60)
        self._offset = 0

    def new_lines(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            text = file.read()
        whole = text[: text.rfind(b"\n") + 1]
        self._offset += len(whole)
        lines = whole.decode(errors="replace").splitlines()
        self.latest += [line[:300] for line in lines if not _CHATTER.search(line)]
        return lines
