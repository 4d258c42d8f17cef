# mypy: disable-error-code="import-not-found, import-untyped"
"""One of four ranks that share a GPU and talk through NCCL: RANK=N nccl_job.py CASE DIRECTORY

CASE joins words with hyphens. The faults are rank 2's: `loader` and `kernel` stall in three steps,
and `steady` is slower in all. `groups` adds pairs, `fsdp` shards the model, and with `async` the
CPU does not wait for the loss. Any other word, such as `healthy`, changes nothing.
"""

import os
import sys
import time
from collections.abc import Iterator
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.profiler import profile, record_function, schedule, tensorboard_trace_handler

WARM_UP = 3
STEPS = 10
STALLED_STEPS = (5, 8, 10)
VICTIM = 2


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """One for each step."""

    def __init__(self, faults: list[str]) -> None:
        self.faults = faults

    def __iter__(self) -> Iterator[torch.Tensor]:
        for step in range(WARM_UP + STEPS):
            if "loader" in self.faults and step in STALLED_STEPS:
                time.sleep(0.4)
            yield torch.randn(32, 256)


def main(case: list[str], directory: str) -> None:
    """Trains, and writes the trace."""
    rank = int(os.environ["RANK"])
    faults = case if rank == VICTIM else []
    # NCCL lets ranks share a GPU only if it takes them to be on different hosts.
    os.environ.update(NCCL_HOSTID=f"h{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    os.environ.update(NCCL_P2P_DISABLE="1", NCCL_SHM_DISABLE="1", NCCL_NVLS_ENABLE="0")
    os.environ.update(WORLD_SIZE="4", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    dist.init_process_group("nccl", timeout=timedelta(seconds=40), device_id=torch.device("cuda:0"))
    pair, across = None, None
    if "groups" in case:
        pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
        across = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(2))).cuda()
    if "fsdp" in case:
        for layer in layers:
            fully_shard(layer)
        model = fully_shard(layers)
    else:
        model = torch.nn.parallel.DistributedDataParallel(
            layers, process_group=across, bucket_cap_mb=0.25
        )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    dist.barrier()
    with profile(
        schedule=schedule(wait=0, warmup=WARM_UP, active=STEPS, repeat=1),
        on_trace_ready=tensorboard_trace_handler(directory, use_gzip=True),
    ) as profiler:
        for step, batch in enumerate(torch.utils.data.DataLoader(Batches(faults), batch_size=None)):
            optimizer.zero_grad()
            loss = model(batch.cuda()).square().mean()
            # Ranks take turns on the GPU, so most of a step's work is a sleep.
            with record_function("work"):
                time.sleep(0.15)
            if "kernel" in faults and step in STALLED_STEPS:
                with record_function("slow_kernel"):
                    torch.cuda._sleep(600_000_000)
            if "steady" in faults:
                with record_function("extra"):
                    time.sleep(0.06)
            if pair:
                dist.all_reduce(torch.ones(1000, device="cuda"), group=pair)
            loss.backward()
            optimizer.step()
            if "async" not in case:
                loss.item()
            profiler.step()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1].split("-"), sys.argv[2])
