"""Time a loss and its gradients in plugrad and in whichever peers are installed, on the CPU.

python benchmarks/peers.py [--rounds N] [--print-only] [--formulas]

It rewrites the table in docs/performance.md, and docs/peers.svg.
"""

import argparse
import importlib.util
import multiprocessing
import os
import sys
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import peer_report
import peer_steps
from peer_formulas import FORMULAS

from plugrad._bench.suite.workloads import WORKLOADS

DOCS = Path(__file__).resolve().parents[1] / "docs"


def disagreement(found: peer_steps.Arrays, wanted: peer_steps.Arrays) -> float:
    """The largest error of any array, relative to that array's largest element."""
    if [np.shape(x) for x in found] != [np.shape(x) for x in wanted]:
        return float("inf")
    errors = [abs(a - b).max() / abs(b).max() for a, b in zip(found, wanted, strict=True)]
    return float(np.max(errors))


def measure(
    keys: Collection[peer_steps.Key], rounds: int
) -> tuple[peer_report.Times, dict[str, str]]:
    """Each contender's best time for each workload, and each library's version."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="3")
    os.environ["PLUGRAD_DEVICE"] = "cpu"
    with ExitStack() as stack:
        # A process for each library, since their thread pools and allocators disturb each other.
        workers = {
            library: stack.enter_context(
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            )
            for library in peer_steps.LIBRARIES
            if importlib.util.find_spec(library)
        }
        loading = {name: pool.submit(peer_steps.load, name) for name, pool in workers.items()}
        versions = {library: future.result()[0] for library, future in loading.items()}
        contenders = {
            name: workers[library] for library in workers for name in loading[library].result()[1]
        }
        times: peer_report.Times = {name: {} for name in contenders}
        for key in keys:
            wanted = workers["plugrad"].submit(peer_steps.evaluate, "plugrad", key).result()
            for name, pool in contenders.items():
                error = disagreement(pool.submit(peer_steps.evaluate, name, key).result(), wanted)
                if not error < 1e-3:
                    sys.exit(f"{name} and plugrad disagree on {' '.join(key)}, by {error:.1e}.")
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for key in keys:
                for name, pool in contenders.items():
                    seconds = pool.submit(peer_steps.best_time, name, key).result()
                    times[name][key] = min(seconds, times[name].get(key, seconds))
    return times, versions


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 101), metavar="N")
    parser.add_argument("--print-only", action="store_true", help="leave the docs as they are")
    parser.add_argument("--formulas", action="store_true", help="print other workloads instead")
    args = parser.parse_args()
    times, versions = measure(FORMULAS if args.formulas else WORKLOADS, args.rounds)
    table = peer_report.table(times, versions, args.rounds)
    print(table)
    if args.formulas:
        return
    if len(versions) == 1:
        print("No peer is installed, so the docs stay as they are. See docs/benchmarking.md.")
    elif not args.print_only:
        page = DOCS / "performance.md"
        page.write_text(peer_report.with_table(page.read_text("utf-8"), table), "utf-8")
        (DOCS / "peers.svg").write_text(peer_report.chart(times), "utf-8")


if __name__ == "__main__":
    main()
