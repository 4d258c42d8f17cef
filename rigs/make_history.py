"""Writes large histories as release 0.1.0 did, and traces that fit them.

make_history.py hours  DIR HOSTS HOURS [SPANS_BETWEEN_GAPS]
make_history.py runs   DIR RUNS HOSTS RANKS_PER_HOST    as `unisono exec` leaves them
make_history.py traces DIR RANKS RANKS_PER_HOST START_S

Host gpuN is N µs ahead. Time starts at 1797000000 s. A run lasts 60 s, and one begins every 70 s.
"""

import json
import os
import random
import struct
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

SECOND = 10**9
START = 1797000000 * SECOND
HOUR_SPANS = 7200
BOOT = "b876251c-609f-4f18-9a04-c052a70af794"
MORE = 128


def unsigned(number: int) -> bytes:
    """Postcard's encoding of an integer."""
    if number < MORE:
        return bytes([number])
    return bytes([number % MORE | MORE]) + unsigned(number // MORE)


def signed(*numbers: int) -> bytes:
    """The same, of integers with signs."""
    return b"".join(unsigned(2 * it if it >= 0 else -2 * it - 1) for it in numbers)


def text(*strings: str) -> bytes:
    """The same, of strings."""
    return b"".join(unsigned(len(it)) + it.encode() for it in strings)


def record(kind: int, body: bytes) -> bytes:
    """One record of a history file."""
    head = struct.pack("<BH", kind, len(body)) + body
    return head + struct.pack("<I", zlib.crc32(head))


def span() -> bytes:
    """Half a second, with a bound of about 2 µs."""
    below, above = (random.randint(1400, 2800) for _ in range(2))
    return record(4, signed(SECOND // 2, 0, 0, below, above, 50) + b"\0\0")


random.seed(0)
SPANS = [span() for _ in range(HOUR_SPANS)]


def write(home: Path, host: int, times: range, timeline: int, stretch: int = 0) -> None:
    """One file, with a span at each of `times`. With `stretch`, one in so many is left out."""
    name, stretch = f"gpu{host:04}", stretch or len(times) + 1
    path = home / name / "history" / f"{name}@{START + times.start:020}.history"
    path.parent.mkdir(parents=True, exist_ok=True)
    parent = b"\1" + text("gpu0000") if host else b"\0"
    parts = [
        b"unisonoH\1\0\0\0",
        record(1, text(name, name, BOOT)),
        record(2, unsigned(timeline) + unsigned(1) + text("gpu0000") + parent + b"\0"),
    ]
    for first in range(0, len(times), stretch):
        at = times[first]
        parts.append(record(3, signed(START + at, START + at + host * 1000, 1000 * SECOND + at)))
        parts += SPANS[first : min(len(times), first + stretch - 1)]
    path.write_bytes(b"".join(parts))
    os.utime(path, ns=(START + times.stop, START + times.stop))


def halves(start_s: int, length_s: int) -> range:
    """The starts of the spans of a period."""
    return range(start_s * SECOND, (start_s + length_s) * SECOND, SECOND // 2)


def hours(home: Path, hosts: int, count: int, stretch: int = 0) -> None:
    """Daemons that run all the time."""
    for host in range(hosts):
        for hour in range(count):
            write(home, host, halves(hour * 3600, 3600), 77, stretch)


def runs(home: Path, count: int, hosts: int, per_host: int) -> None:
    """Jobs, one after another."""
    for run in range(count):
        job, times = f"slurm-{1000 + run}.0-20261225T152834Z-{run:08x}", halves(run * 70, 60)
        for host in range(hosts):
            write(home / job, host, times, 100 + run)
            name = f"gpu{host:04}"
            notes = home / job / name / "ranks"
            notes.mkdir()
            note = {"version": 1, "host": name, "job": job, "began_ns": START + times.start}
            for rank in range(host * per_host, (host + 1) * per_host):
                (notes / f"{rank}.json").write_text(json.dumps({**note, "rank": rank}))


def traces(home: Path, ranks: int, per_host: int, start_s: int) -> None:
    """One second of each rank."""
    home.mkdir(parents=True, exist_ok=True)
    event = {"ph": "X", "cat": "cpu_op", "name": "op", "pid": 7, "tid": 7, "dur": 50}
    events = [{**event, "ts": step * 1000} for step in range(1000)]
    for rank in range(ranks):
        trace = {
            "distributedInfo": {"rank": rank, "world_size": ranks},
            "host_name": f"gpu{rank // per_host:04}",
            "baseTimeNanoseconds": START + start_s * SECOND,
            "traceEvents": events,
        }
        (home / f"rank{rank}.json").write_text(json.dumps(trace))


KINDS: dict[str, Callable[..., None]] = {"hours": hours, "runs": runs, "traces": traces}
if len(sys.argv) < 5 or sys.argv[1] not in KINDS:
    sys.exit(__doc__)
KINDS[sys.argv[1]](Path(sys.argv[2]), *map(int, sys.argv[3:]))
