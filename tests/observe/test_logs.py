"""The log's formats, and that writing it never waits."""

import contextlib
import json
import logging
import os
import re
import threading

import psycopg
import pytest

from pgherd.config.log import LogSettings
from pgherd.observe.logs import LogOutput
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only

UNRULY = "a\nb\r\x1b[2J\u202e\x85\udc80é"


@contextlib.contextmanager
def logger_to(fd, **settings):
    logger, output = logging.Logger("pgherd.example"), LogOutput(LogSettings(**settings), fd)
    logger.addHandler(output)
    yield logger
    output.flush()
    output.close()


def test_text_is_one_harmless_line_a_record(tmp_path):
    with open(tmp_path / "log", "w") as file, logger_to(file.fileno()) as logger:
        logger.warning("user %s", UNRULY)
        logger.error("failed", exc_info=ValueError(UNRULY))
    first, second, *traceback = (tmp_path / "log").read_text().splitlines()

    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", first[:24])
    assert first[24:] == r" WARNING user a\nb\r\x1b[2J\u202e\x85\udc80é"
    assert second.endswith("ERROR   failed")
    assert traceback and all(line.startswith("    ") and line.isprintable() for line in traceback)


def test_json_keeps_the_text_whole(tmp_path):
    with open(tmp_path / "log", "w") as file, logger_to(file.fileno(), format="json") as logger:
        logger.info("user %s", UNRULY)
    line = json.loads((tmp_path / "log").read_text())
    assert (line["level"], line["logger"], line["message"]) == ("info", "pgherd.example", f"user {UNRULY}")


def test_a_flood_is_cut_and_counted_but_hides_no_error(tmp_path):
    with open(tmp_path / "log", "w") as file, logger_to(file.fileno(), max_rate=1) as logger:
        for number in range(500):
            logger.info("noise %d", number)
        logger.error("the one that matters")

        def accounted_for():
            text = (tmp_path / "log").read_text()
            return text.count("noise") + sum(map(int, re.findall(r"(\d+) log lines were dropped", text)))

        wait_until(lambda: accounted_for() == 500)
    text = (tmp_path / "log").read_text()
    assert text.count("noise") < 30 and "the one that matters" in text


def test_a_reader_that_stops_costs_lines_but_no_time():
    reading, writing = os.pipe()
    with open(reading, "rb") as reader, open(writing, "wb"), logger_to(writing, max_rate=0) as logger:
        writer = threading.Thread(target=lambda: [logger.info("x" * 10_000) for _ in range(500)])
        writer.start()
        writer.join(20)
        assert not writer.is_alive()
        assert any(b"log lines were dropped" in line for line in reader)


def test_a_workers_line_follows_a_live_change_of_format(api, pooler, connect):
    api.patch("/v1/config", json={"log": {"format": "json"}}).raise_for_status()
    with pytest.raises(psycopg.OperationalError):
        connect(user="intruder\nforged", password="wrong")

    def lines():
        return [json.loads(line) for line in pooler.log().splitlines() if "intruder" in line]

    assert "pgherd.worker" in wait_until(
        lambda: [line["logger"] for line in lines() if "worker" in line["logger"]]
    )
    assert "\nforged" not in pooler.log()
