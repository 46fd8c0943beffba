"""Five trees of thirteen sessions at once, in four sandboxes.

python -m benchmarks.trees
"""

import time

from benchmarks.harness import fresh_fleet
from tests.support.trees import run_five

if __name__ == "__main__":
    with fresh_fleet(CELLBLOCK_MAX_SANDBOXES=4) as fleet:
        started = time.monotonic()
        answers, peak = run_five(fleet, fan=3)
        assert answers == ["13"] * 5, answers
        assert peak <= 4 and fleet.provider.peak_in_flight() <= 4
        print(f"65 sessions in {time.monotonic() - started:.0f} s, with at most {peak} containers")
