# mypy: disable-error-code="import-not-found, import-untyped"
"""A data-parallel job on the CPU with one fault: slow_job.py healthy|loader|throttled|hang|groups

It leaves traces/rankN.json.gz. Rank 2 is the one that stalls or hangs. In `groups` the ranks
also reduce in pairs, and the gradients go across the pairs.
"""

import logging
import os
import sys
import time
from collections.abc import Iterator
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, record_function, schedule

WARM_UP = 3
STEPS = 10
STALLED_STEPS = (5, 8, 10)
HUNG_STEP = 9
VICTIM = 2


def batches(fault: str) -> Iterator[torch.Tensor]:
    """One for each step."""
    for step in range(WARM_UP + STEPS):
        if fault in {"loader", "groups"} and step in STALLED_STEPS:
            time.sleep(0.15)
        if fault == "hang" and step == HUNG_STEP:
            time.sleep(8)
            os._exit(1)
        yield torch.randn(32, 256)


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """The same, for a loader."""

    def __init__(self, fault: str) -> None:
        self.fault = fault

    def __iter__(self) -> Iterator[torch.Tensor]:
        return batches(self.fault)


def main(fault: str) -> None:
    """Trains, and writes the trace even if a collective fails."""
    rank = int(os.environ["RANK"])
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    pair, across = None, dist.new_group(timeout=timedelta(seconds=4 if fault == "hang" else 60))
    if fault == "groups":
        pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
        across = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(2)))
    model = torch.nn.parallel.DistributedDataParallel(
        layers, process_group=across, bucket_cap_mb=0.25
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(Batches(fault if rank == VICTIM else ""), batch_size=None)

    dist.barrier()
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=0, warmup=WARM_UP, active=STEPS, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(f"traces/rank{rank}.json.gz"),
    ) as profiler:
        for step, batch in enumerate(loader):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            # Four ranks share few cores, so most of a step is spent as if on a GPU.
            with record_function("accelerator"):
                time.sleep(0.05)
            if pair:
                dist.all_reduce(torch.ones(1000), group=pair)
            loss.backward()
            optimizer.step()
            logging.getLogger().info("step %d done", step)
            profiler.step()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
