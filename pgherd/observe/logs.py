"""The log of `pgherd run`: one line a record, as text or JSON, written so that nothing ever waits for it.

A program that hosts a `Herd` keeps its own handlers, and gets the same records from the `pgherd` logger.
"""

import json
import logging
import os
import select
import threading
import time
from collections import deque
from datetime import UTC, datetime

from pgherd.base.signals import hold_signals
from pgherd.config.log import LogSettings

MAX_QUEUED_BYTES = 1 << 20
BURST_SECONDS = 10
FLUSH_TIMEOUT_SECONDS = 1.0
STANDARD_ERROR = 2


def printable(text: str) -> str:
    """Escape whatever could start a line, steer a terminal or reorder text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def _timestamp(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_timestamp(record)} {record.levelname:<7} {printable(record.getMessage())}"
        if not record.exc_info:
            return line
        # Indented, so that no text within an exception can pass for a record.
        traceback = self.formatException(record.exc_info).split("\n")
        return "\n    ".join([line, *map(printable, traceback)])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _timestamp(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": getattr(record, "pid", record.process),
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class LogOutput(logging.Handler):
    """Hands lines to a thread that writes them. Those past the rate or the queue's size are dropped."""

    def __init__(self, settings: LogSettings, fd: int = STANDARD_ERROR) -> None:
        super().__init__()
        self._fd = fd
        self._changed = threading.Condition()
        self._lines: deque[bytes] = deque()
        self._queued_bytes = 0
        self._dropped = 0
        self._busy_until = 0.0
        self._is_closed = False
        self.apply(settings)
        threading.Thread(target=self._write_lines, name="pgherd-log", daemon=True).start()

    def apply(self, settings: LogSettings) -> None:
        self.setFormatter(JsonFormatter() if settings.format == "json" else TextFormatter())
        self._seconds_per_line = 1 / settings.max_rate if settings.max_rate else 0.0

    def emit(self, record: logging.LogRecord) -> None:
        with self._changed:
            if self._queued_bytes < MAX_QUEUED_BYTES and self._is_within_rate(record):
                self._queue(record)
            else:
                self._dropped += 1
            self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queued_bytes, FLUSH_TIMEOUT_SECONDS)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        super().close()

    def _is_within_rate(self, record: logging.LogRecord) -> bool:
        now = time.monotonic()
        # Errors have an allowance of their own, so that a flood of lesser lines cannot hide one.
        allowance = 2 * BURST_SECONDS if record.levelno >= logging.ERROR else BURST_SECONDS
        if self._busy_until - now > allowance:
            return False
        self._busy_until = max(self._busy_until, now) + self._seconds_per_line
        return True

    def _queue(self, record: logging.LogRecord) -> None:
        try:
            line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        except Exception as error:
            line = f"a log record from {record.pathname}:{record.lineno} failed: {error!r}\n".encode()
        self._lines.append(line)
        self._queued_bytes += len(line)

    def _queue_loss_notice(self) -> None:
        message = "%d log lines were dropped: they exceeded log.max_rate, or nothing was reading the log"
        self._queue(
            logging.LogRecord(__name__, logging.WARNING, __file__, 0, message, (self._dropped,), None)
        )
        self._dropped = 0

    def _write_lines(self) -> None:
        hold_signals()
        next_notice_at = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._dropped or self._is_closed)
                if self._dropped and time.monotonic() >= next_notice_at:
                    self._queue_loss_notice()
                    next_notice_at = time.monotonic() + 1
                if not self._lines:
                    if self._is_closed:
                        return
                    self._changed.wait(next_notice_at - time.monotonic())
                    continue
                batch = b"".join(self._lines)
                self._lines.clear()
            self._write(batch)
            with self._changed:
                self._queued_bytes -= len(batch)
                self._changed.notify_all()

    def _write(self, batch: bytes) -> None:
        while batch:
            try:
                batch = batch[os.write(self._fd, batch) :]
            except BlockingIOError:
                select.select([], [self._fd], [])
            except OSError:
                return  # The reader is gone or the disk is full, and there is nowhere to say so.


def configure_logging(settings: LogSettings) -> None:
    """Send this process's records to standard error. Call it again when the settings change."""
    root = logging.getLogger()
    output = next((handler for handler in root.handlers if isinstance(handler, LogOutput)), None)
    if output is None:
        root.addHandler(LogOutput(settings))
        logging.captureWarnings(True)
    else:
        output.apply(settings)
    logging.getLogger("pgherd").setLevel(settings.level.upper())
