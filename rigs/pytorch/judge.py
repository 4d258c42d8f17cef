# mypy: disable-error-code="import-not-found, import-untyped"
"""Judges the aligned traces of one run of train.py, and loads them into the usual tools."""

import gzip
import json
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Any

from hta.trace_analysis import TraceAnalysis
from perfetto_query import query

COLLECTIVE = "gloo:all_reduce"
MARKS_PER_STEP = 10


@dataclass
class Trace:
    fields: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> "Trace":
        return cls(json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal))

    def spans(self, name: str) -> list[tuple[int, int]]:
        """The start and end of the events of this name, in Unix nanoseconds."""
        base = self.fields["baseTimeNanoseconds"]
        events = (e for e in self.fields["traceEvents"] if e.get("name") == name and e["ph"] == "X")
        return sorted(
            (base + int(e["ts"] * 1000), base + int((e["ts"] + e["dur"]) * 1000)) for e in events
        )


def impossible_collectives(traces: list[Trace]) -> tuple[int, int]:
    """How many end on one rank before they start on another, and how many there are."""
    rounds = list(zip(*(trace.spans(COLLECTIVE) for trace in traces), strict=True))
    broken = sum(min(end for _, end in each) < max(start for start, _ in each) for each in rounds)
    return broken, len(rounds)


def leads(trace: Trace, truth: list[list[int]]) -> list[tuple[int, int, int]]:
    """For each step, the true time and the least and most that the trace can be ahead of it."""
    starts = [start for start, _ in trace.spans("mark")]
    marks = [(b, s - a, s - b) for s, (b, a) in zip(starts, truth, strict=True)]
    steps = (marks[i : i + MARKS_PER_STEP] for i in range(0, len(marks), MARKS_PER_STEP))
    return [(s[0][0], max(m[1] for m in s), min(m[2] for m in s)) for s in steps]


def disagreement(traces: list[Trace], truths: list[Any]) -> list[tuple[float, float]]:
    """For each rank, its median distance from rank 0, and the most that it is certainly off."""
    first, *others = (leads(t, truth["marks"]) for t, truth in zip(traces, truths, strict=True))
    # Ranks reach a step's marks at different times, and no trace runs at the true rate.
    rate = (first[-1][2] - first[0][2]) / (first[-1][0] - first[0][0])
    figures = [(0.0, 0.0)]
    for steps in others:
        gaps = [
            (least - most0 - rate * (at - at0), most - least0 - rate * (at - at0))
            for (at0, least0, most0), (at, least, most) in zip(first, steps, strict=True)
        ]
        middle = median((least + most) / 2 for least, most in gaps)
        figures.append((middle, max(max(least, -most, 0) for least, most in gaps)))
    return figures


def check_times(before: list[Trace], after: list[Trace], truths: list[Any]) -> None:
    (broken, count), (still_broken, _) = map(impossible_collectives, (before, after))
    print(f"Of {count} all-reduces, {broken} were impossible before and {still_broken} after.")
    assert broken > 0 and still_broken == 0
    print("rank  host     from rank 0 before       after   certainly off   bound")
    rows = zip(
        after, truths, disagreement(before, truths), disagreement(after, truths), strict=True
    )
    for rank, (trace, truth, (was, _), (now, worst)) in enumerate(rows):
        record = trace.fields["unisono"]
        bound = record["bound_ns"] + after[0].fields["unisono"]["bound_ns"]
        print(
            f"{rank:<6}{truth['host']:<9}{was / 1e6:>15.3f} ms{now / 1e3:>9.2f} µs"
            f"{worst / 1e3:>13.2f} µs{bound / 1e3:>7.2f} µs"
        )
        assert record["host"] == truth["host"]
        assert worst <= bound


def check_holistic_trace_analysis(directory: Path, traces: list[Trace]) -> None:
    loaded = TraceAnalysis(trace_dir=str(directory)).t
    assert sorted(loaded.traces) == list(range(len(traces)))
    symbol = loaded.symbol_table.get_sym_id_map()["mark"]
    origins = []
    for rank, trace in enumerate(traces):
        assert Path(loaded.trace_files[rank]).name == f"rank{rank}.json.gz"
        events = loaded.get_trace(rank)
        first_us = events[events["name"] == symbol]["ts"].min()
        origins.append(trace.spans("mark")[0][0] - int(first_us * 1000))
    # It rounds to microseconds.
    assert max(origins) - min(origins) <= 2000, origins
    print(f"HolisticTraceAnalysis has ranks 0 to {len(traces) - 1}, on one time axis.")


def check_perfetto(merged: Path, traces: list[Trace]) -> None:
    marks, faults = query(
        merged,
        "select process.name as process, slice.ts from slice"
        " join thread_track on thread_track.id = track_id join thread using (utid)"
        " join process using (upid) where slice.name = 'mark' order by ts",
        "select name, value from stats where severity != 'info' and value > 0",
    )
    origins = set()
    for rank, trace in enumerate(traces):
        times = [row.ts for row in marks if row.process.lower().split()[:2] == ["rank", str(rank)]]
        origins |= {start - ts for (start, _), ts in zip(trace.spans("mark"), times, strict=True)}
    assert max(origins) - min(origins) <= 1, origins
    assert not faults, [(row.name, row.value) for row in faults]
    tracks = sorted({row.process for row in marks})
    print(f"Perfetto has all {len(marks)} marks in place, in {tracks}.")


def main(job: Path) -> None:
    ranks = range(len(list(job.glob("truth/*.json"))))
    truths = [json.loads((job / f"truth/rank{rank}.json").read_text()) for rank in ranks]
    before, after = (
        [Trace.load(job / stage / f"rank{rank}.json.gz") for rank in ranks]
        for stage in ("traces", "aligned")
    )
    check_times(before, after, truths)
    check_holistic_trace_analysis(job / "aligned", after)
    (merged,) = (job / "merged").iterdir()
    check_perfetto(merged, after)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
