"""Compares a read with time.time_ns(), and exits with 1 if it costs over three times as much.

Needs the installed package, and a synchronized daemon on the default run directory.
"""

import statistics
import sys
import time
import timeit

import unisono

BASELINE = "time.time_ns()"
# Each call, and the most that it may cost in baselines.
TARGETS = {
    BASELINE: None,
    "unisono.now()": 3.0,
    "clock.now()": 3.0,
    "clock.now().estimate_ns": None,
    "clock.stamp()": None,
}
ROUNDS = 31
CALLS = 200_000


def main() -> int:
    names = {"time": time, "unisono": unisono, "clock": unisono.Clock()}
    costs: dict[str, list[float]] = {call: [] for call in TARGETS}
    # In turns, so that a change of load touches all alike.
    for _ in range(ROUNDS):
        for call, samples in costs.items():
            samples.append(timeit.timeit(call, globals=names, number=CALLS) / CALLS * 1e9)

    missed = False
    for call, target in TARGETS.items():
        cost = statistics.median(costs[call])
        ratio = cost / statistics.median(costs[BASELINE])
        over = target is not None and ratio > target
        print(f"{call:<26}{cost:6.0f} ns{ratio:6.2f}x{'  MISSED' if over else ''}")
        missed |= over
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
