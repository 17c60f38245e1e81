"""Time a loss and its gradients in plugrad, PyTorch and JAX.

python benchmarks/peers.py [--workloads NAME ...] [--contestants NAME ...] [--rounds N]

With no option it rewrites the figures in README.md and docs/performance.md, and docs/peers.svg.
With any, it only prints.
"""

import argparse
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import peer_report
from peer_steps import SMALL, STEPS, Contestant, time_in_turns

import plugrad as pg
from plugrad._bench.suite.blocks import BLOCKS

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 5
WORKLOADS = BLOCKS | SMALL
GROUPS = {"Model blocks": [*BLOCKS], "Small workloads": [*SMALL]}


def available() -> list[str]:
    installed = [name for name in STEPS if find_spec(name.partition(".")[0])]
    return installed + [peer_report.ON_OPENCL] * ("opencl:0" in pg.devices())


def measure(workloads: list[str], names: list[str], rounds: int) -> peer_report.Times:
    times: peer_report.Times = {name: {} for name in names}
    with ExitStack() as stack:
        contestants = [stack.enter_context(Contestant(name)) for name in times]
        for workload in workloads:
            print(f"Timing {workload}", file=sys.stderr)
            entries = dict.fromkeys(contestants, WORKLOADS[workload])
            for name, seconds in zip(times, time_in_turns(workload, entries, rounds), strict=True):
                times[name][workload] = seconds
    return times


def publish(times: peer_report.Times, tables: str, root: Path) -> None:
    (root / "docs/peers.svg").write_text(peer_report.chart(times, [*BLOCKS]), "utf-8")
    headline = peer_report.headline(times, *GROUPS.values())
    for page, text in ((root / "docs/performance.md", tables), (root / "README.md", headline)):
        page.write_text(peer_report.between_markers(page.read_text("utf-8"), text), "utf-8")


def main() -> None:
    names = available()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option, choices in (("--workloads", [*WORKLOADS]), ("--contestants", names)):
        listed = f"of {', '.join(choices)}"
        parser.add_argument(
            option, nargs="+", choices=choices, default=choices, metavar="NAME", help=listed
        )
    parser.add_argument("--rounds", type=int, default=ROUNDS, choices=range(1, 101), metavar="N")
    args = parser.parse_args()
    times = measure(args.workloads, args.contestants, args.rounds)
    tables = f"{peer_report.tables(times, GROUPS)}\n\n{peer_report.setting(times, args.rounds)}"
    print(tables)
    if len(sys.argv) > 1:
        return
    if missing := [name for name in STEPS if name not in times]:
        print(f"Without {', '.join(missing)}, the docs stay as they are. See docs/benchmarking.md.")
    else:
        publish(times, tables, ROOT)


if __name__ == "__main__":
    main()
