"""For nsys: makes NVTX marks, and writes the true raw clock before and after each to a file."""

import select
import sys
import time
from pathlib import Path

import nvtx  # type: ignore[import-untyped]

STEPS = 40
MARKS = 8


def main() -> None:
    """Makes marks in bursts, since only the first ones miss the cache."""
    lines = []
    for _ in range(STEPS):
        for _ in range(MARKS):
            before = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
            nvtx.mark("mark")
            after = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
            lines.append(f"{before} {after}\n")
        with nvtx.annotate("step"):
            select.select([], [], [], 0.1)
    Path(sys.argv[1]).write_text("".join(lines))


main()
