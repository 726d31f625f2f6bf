"""A day of rates and gauges, for the whole pooler and for each pool. The older, the coarser."""

from __future__ import annotations

import base64
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from pgherd.model import Pool, Sample, Stats, Traffic

TIERS = ((1, 600), (10, 720), (60, 1440))  # seconds in a sample, and samples kept
MAX_POOLS = 100

_SUMS = (
    *("seconds", "queries", "transactions", "errors", "wait_timeouts", "query_time", "wait_time"),
    *("accepted", "wakeups"),
)
_PEAKS = ("clients", "waiting", "servers", "busy_servers", "queued")
_WORST = ("query_p99_seconds", "wait_p99_seconds", "longest_wait")
_NAMES = (*_SUMS, *_PEAKS, *_WORST)
_RECORD = struct.Struct(f"=q{len(_NAMES)}f")  # when it began, then its values

Values = Sequence[float]
PoolName = tuple[str, ...]  # database, user and backend
_WHOLE: PoolName = ()


def _join(first: Values, second: Values, added: int) -> list[float]:
    """The first `added` values are summed, and of the others the greater is taken."""
    return [a + b if at < added else max(a, b) for at, (a, b) in enumerate(zip(first, second, strict=True))]


def _in_turn(earlier: Values, later: Values) -> list[float]:
    return _join(earlier, later, len(_SUMS))


def _side_by_side(one: Values, other: Values) -> list[float]:
    return [max(one[0], other[0]), *_join(one[1:], other[1:], len(_SUMS) + len(_PEAKS) - 1)]


def _values(seconds: float, growth: Traffic, **gauges: float) -> Values:
    named = gauges | {
        "seconds": seconds,
        "queries": growth.queries,
        "transactions": growth.transactions,
        "errors": growth.errors,
        "wait_timeouts": growth.wait_timeouts,
        "query_time": growth.query_time.seconds,
        "wait_time": growth.wait_time.seconds,
        "query_p99_seconds": growth.query_time.quantile(0.99),
        "wait_p99_seconds": growth.wait_time.quantile(0.99),
    }
    return [max(named.get(name, 0), 0) for name in _NAMES]


def _describe(start: int, values: Values) -> Sample:
    named = dict(zip(_NAMES, values, strict=True))
    seconds = named["seconds"]
    return Sample(
        time=datetime.fromtimestamp(start, UTC),
        seconds=round(seconds, 3),
        queries_per_second=named["queries"] / seconds,
        transactions_per_second=named["transactions"] / seconds,
        errors_per_second=named["errors"] / seconds,
        connections_per_second=named["accepted"] / seconds,
        wakeups_per_connection=named["wakeups"] / named["accepted"] if named["accepted"] else None,
        wait_timeouts=round(named["wait_timeouts"]),
        query_mean_seconds=named["query_time"] / named["queries"] if named["queries"] else None,
        wait_mean_seconds=named["wait_time"] / named["transactions"] if named["transactions"] else None,
        **{name: round(named[name]) for name in _PEAKS},
        **{name: named[name] for name in _WORST},
    )


class _Series:
    def __init__(self) -> None:
        self.tiers = [bytearray() for _ in TIERS]

    def add(self, instant: float, values: Values) -> None:
        for records, (step, most) in zip(self.tiers, TIERS, strict=True):
            start, joined = int(instant // step * step), values
            if records:
                last_start, *last = _RECORD.unpack_from(records, len(records) - _RECORD.size)
                if last_start == start:
                    joined = _in_turn(last, values)
                    del records[-_RECORD.size :]
            records += _RECORD.pack(start, *joined)
            del records[: -most * _RECORD.size]

    def finest_tier(self, since: float) -> int:
        """Of those that reach back so far."""
        for index, (records, (_, most)) in enumerate(zip(self.tiers, TIERS, strict=True)):
            if len(records) < most * _RECORD.size or _RECORD.unpack_from(records)[0] <= since:
                return index
        return len(TIERS) - 1

    def read(self, tier: int, since: float, step: int) -> dict[int, Values]:
        found: dict[int, Values] = {}
        for start, *values in _RECORD.iter_unpack(self.tiers[tier]):
            if start + TIERS[tier][0] > since:
                place = start // step * step
                found[place] = _in_turn(found[place], values) if place in found else values
        return found


class History:
    def __init__(self) -> None:
        self._series: dict[PoolName, _Series] = {}  # the one that was written longest ago comes first

    def record(self, now: float, growth: Stats, pools: Iterable[Pool]) -> None:
        """The counters are their growth over the `growth.uptime` seconds up to `now`."""
        seconds, pools = growth.uptime, list(pools)
        by_name: dict[PoolName, Values] = {
            _WHOLE: _values(
                seconds,
                growth,
                accepted=growth.accept.accepted,
                wakeups=growth.accept.wakeups,
                queued=growth.listen.queued,
                clients=growth.clients.total,
                waiting=growth.clients.waiting,
                servers=growth.servers.total,
                busy_servers=growth.servers.total - growth.servers.idle,
                longest_wait=max((pool.longest_wait for pool in pools), default=0),
            )
        }
        for pool in (pool for pool in pools if pool.has_served or pool.clients or pool.servers):
            by_name[pool.database, pool.user, pool.backend] = _values(
                seconds,
                pool,
                clients=pool.clients,
                waiting=pool.waiting,
                servers=pool.servers,
                busy_servers=pool.servers - pool.idle_servers,
                longest_wait=pool.longest_wait,
            )
        departed = (name for name in list(self._series) if name not in by_name)
        for name, values in by_name.items():
            if name not in self._series and not self._make_room(departed):
                continue
            series = self._series[name] = self._series.pop(name) if name in self._series else _Series()
            series.add(now - seconds / 2, values)

    def _make_room(self, departed: Iterator[PoolName]) -> bool:
        if len(self._series) > MAX_POOLS and (oldest := next(departed, None)) is not None:
            del self._series[oldest]
        return len(self._series) <= MAX_POOLS

    def samples(
        self,
        *,
        since: float = 0,
        step: float = 0,
        database: str | None = None,
        user: str | None = None,
        backend: str | None = None,
    ) -> list[Sample]:
        """From a Unix time on, oldest first. With a name: of the pools that have it, together."""
        wanted = (database, user, backend)
        chosen = [
            series
            for name, series in self._series.items()
            if (name != _WHOLE) == (wanted != (None, None, None))
            and all(one in (None, part) for one, part in zip(wanted, name, strict=False))
        ]
        tier = max((series.finest_tier(since) for series in chosen), default=0)
        least = TIERS[tier][0]
        together: dict[int, Values] = {}
        for series in chosen:
            for start, values in series.read(tier, since, max(round(step / least), 1) * least).items():
                together[start] = _side_by_side(together[start], values) if start in together else values
        return [_describe(*each) for each in sorted(together.items())]

    def export(self) -> dict[str, Any]:
        series = [
            (name, [base64.b64encode(zlib.compress(records, 1)).decode() for records in each.tiers])
            for name, each in self._series.items()
        ]
        return {"names": _NAMES, "series": series}

    def restore(self, exported: Mapping[str, Any]) -> None:
        """Values go by name, since another release may have had other ones."""
        names = tuple(exported["names"])
        layout = struct.Struct(f"=q{len(names)}f")

        def convert(records: bytes) -> Iterator[bytes]:
            for start, *values in layout.iter_unpack(records):
                named = dict(zip(names, values, strict=True))
                yield _RECORD.pack(start, *(named.get(name, 0) for name in _NAMES))

        for name, tiers in exported["series"]:
            series = self._series[tuple(name)] = _Series()
            for records, text in zip(series.tiers, tiers, strict=False):
                content = zlib.decompress(base64.b64decode(text))
                records += content if names == _NAMES else b"".join(convert(content))
