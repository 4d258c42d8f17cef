# mypy: disable-error-code="import-not-found, import-untyped"
"""A small data-parallel job on the CPU, which leaves one profiler trace for each rank.

Each step ends with marks, whose true times go beside the trace: all hosts of the rig share
CLOCK_MONOTONIC_RAW.
"""

import json
import os
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, record_function, schedule

STEPS = 20
MARKS_PER_STEP = 10


def raw_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def mark() -> tuple[int, int]:
    """Records an event, and gives true times from before and after its start."""
    event = record_function("mark")
    before = raw_ns()
    with event:
        return before, raw_ns()


def main(out: Path) -> None:
    rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
    size = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
    dist.init_process_group("gloo", rank=rank, world_size=size)
    layers = [torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    marks = []
    warm_up = 2
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=0, warmup=warm_up, active=STEPS, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(
            str(out / f"traces/rank{rank}.json.gz")
        ),
    ) as profiler:
        for step in range(warm_up + STEPS):
            optimizer.zero_grad()
            model(torch.randn(32, 128)).square().mean().backward()
            optimizer.step()
            if step >= warm_up:
                marks += [mark() for _ in range(MARKS_PER_STEP)]
            time.sleep(0.1)
            profiler.step()

    truth = {"host": socket.gethostname(), "marks": marks}
    (out / f"truth/rank{rank}.json").write_text(json.dumps(truth))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
