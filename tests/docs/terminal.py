"""Types a block's commands one after another, as a reader would."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import wait_until

# Commands that run until Ctrl-C, and what each prints once it works. A reader goes on in another terminal.
UNTIL_INTERRUPTED = {"run": "is listening on", "demo": "Ctrl-C stops", "top": "BACKEND"}


def commands_of(text):
    lines = (line.strip() for line in text.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


class Terminal(contextlib.ExitStack):
    """Variables last from one command to the next. Leaving it interrupts what is still running."""

    def __init__(self, directory, environment):
        super().__init__()
        self._directory = directory
        self._environment = environment

    def type(self, command):
        """Fails unless the command succeeds."""
        lasting = re.search(rf"\bpgherd ({'|'.join(UNTIL_INTERRUPTED)})\b", command)
        if lasting:
            self._start(command, UNTIL_INTERRUPTED[lasting[1]])
        else:
            status, output = self.run(command)
            assert status == 0, f"{command}\nexited with {status}:\n{output}"

    def run(self, command):
        """The exit status and the output."""
        # Without the trap, a failure inside `eval "$(...)"` would pass unseen.
        trap = "trap 'kill $$' ERR" if '"$(' in command else ""
        with tempfile.NamedTemporaryFile() as variables:
            done = subprocess.run(
                ["bash", "-aeEo", "pipefail", "-c", f"{trap}\n{command}\nenv -0 >{variables.name}"],
                stdout=subprocess.PIPE,
                text=True,
                timeout=50,
                **self._options(),
            )
            for assignment in os.fsdecode(variables.read()).split("\0")[:-1]:
                self._environment.update([assignment.split("=", 1)])
        return done.returncode, done.stdout

    def _start(self, command, sign):
        with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as output:
            # A suite that a script has put in the background ignores Ctrl-C, and so would its children.
            at_a_terminal = ["env", "--default-signal=INT", "bash", "-c", command]
            process = subprocess.Popen(at_a_terminal, stdout=output, process_group=0, **self._options())
        self.callback(_interrupt, process)

        def has_started():
            printed = Path(output.name).read_text(errors="replace")
            assert process.poll() is None, f"{command}\nexited with {process.returncode}:\n{printed}"
            return sign in printed

        wait_until(has_started, f"{command} to print {sign!r}", timeout=50)

    def _options(self):
        return {
            "cwd": self._directory,
            "env": self._environment,
            "stdin": subprocess.DEVNULL,
            "stderr": subprocess.STDOUT,
        }


def _interrupt(process):
    if process.poll() is not None:
        return
    os.killpg(process.pid, signal.SIGINT)
    try:
        assert process.wait(20) == 0, f"{process.args[-1]} failed at Ctrl-C"
    finally:
        process.kill()
