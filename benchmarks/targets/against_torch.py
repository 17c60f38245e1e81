"""The command line of the scripts that time workloads, eager and traced, over PyTorch's."""

from collections.abc import Callable, Iterator, Mapping

from figures import ROUNDS, Figure, parse, ratio, report
from peer_steps import Contestant, time_in_turns

from plugrad._bench.suite.workloads import Workload


def compare_with_torch(doc: str, builds: Mapping[str, Callable[[], Workload]], most: float) -> bool:
    """True on a miss."""
    args = parse(doc, builds, rounds=ROUNDS)

    def figures(*contestants: Contestant) -> Iterator[Figure]:
        for name in args.names:
            entries = dict.fromkeys(contestants, builds[name])
            *ours, theirs = time_in_turns(name, entries, args.rounds)
            for contestant, time in zip(contestants, ours, strict=False):
                yield ratio(f"{name}, {contestant.name}", time, theirs, most)

    with Contestant("plugrad") as a, Contestant("plugrad.function") as b, Contestant("torch") as c:
        return bool(report(figures(a, b, c)))
