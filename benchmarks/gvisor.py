"""What gVisor costs: the same measures under runc and runsc, on an engine of our own. Needs root.

python -m benchmarks.gvisor
"""

import os
import statistics
from collections import defaultdict

from benchmarks.harness import fresh_fleet, print_table
from benchmarks.speed import ROWS, Starter, one_session
from tests.support.engines import own_engine

ROUNDS = 5


def measure(runtime: str) -> dict[str, float]:
    seen, overrides = defaultdict(list), [f"sandbox.runtime={runtime}"]
    with fresh_fleet(CELLBLOCK_WARM=1) as warm, fresh_fleet(CELLBLOCK_WARM=0) as cold:
        starters = {"warm": Starter(warm, overrides, True), "cold": Starter(cold, overrides, False)}
        for _ in range(ROUNDS):
            figures = {name: starter.first_result_ms() for name, starter in starters.items()}
            for name, value in (figures | one_session(cold, overrides)).items():
                seen[name].append(value)
    return {name: statistics.median(values) for name, values in seen.items()}


if __name__ == "__main__":
    with own_engine(gvisor=True) as host:
        os.environ["DOCKER_HOST"] = host
        plain, gvisor = measure("runc"), measure("runsc")
    rows = [
        (label, plain[n], gvisor[n], gvisor[n] / plain[n]) for label, n, _ in ROWS if n in plain
    ]
    print_table(("Measure", "runc", "gVisor", "Ratio"), *rows)
