"""Time the model blocks on one device, beside PyTorch. Each row is printed as it is measured.

python benchmarks/peer_device.py DEVICE [WORKLOAD ...]
"""

import argparse
import sys
from contextlib import ExitStack
from importlib.util import find_spec

from peer_steps import SMALL, Contestant, time_in_turns

from plugrad._bench.report import number
from plugrad._bench.suite.blocks import BLOCKS

ROUNDS = 3
WORKLOADS = BLOCKS | SMALL


def contestants(device: str) -> dict[str, str]:
    """By their columns' heads. Without a PyTorch for the device, the first is on the CPU."""
    ours = {"plugrad, eager": f"plugrad@{device}", "`pg.function`": f"plugrad.function@{device}"}
    if not find_spec("torch"):
        return {"plugrad on cpu (no PyTorch here)": "plugrad", **ours}
    import torch

    if device.startswith("cuda") and torch.cuda.is_available():
        return {f"PyTorch on {device}": f"torch@{device}", **ours}
    return {"PyTorch on cpu": "torch", **ours}


def main() -> bool:
    """True if a workload failed."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("device")
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    names, workloads = contestants(args.device), args.workloads or [*BLOCKS]
    print(f"Milliseconds for a loss and its gradients, in {', '.join(workloads)}.\n")
    print(f"| Block | {' | '.join(names)} |\n| --- |{' ---: |' * len(names)}", flush=True)
    running: list[Contestant] = []
    has_failed = False
    with ExitStack() as stack:
        for workload in workloads:
            try:
                running = running or [stack.enter_context(Contestant(n)) for n in names.values()]
                times = time_in_turns(workload, dict.fromkeys(running, WORKLOADS[workload]), ROUNDS)
                cells = [number(1e3 * seconds) for seconds in times]
            except (Exception, SystemExit) as error:
                stack.close()  # A failed kernel leaves its process unable to use the GPU.
                running, has_failed = [], True
                words = " ".join(f"{type(error).__name__}: {error}".replace("|", "/").split())
                cells = [f"FAILED: {words:.600}"]
            print(f"| {workload} | {' | '.join(cells)} |", flush=True)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
