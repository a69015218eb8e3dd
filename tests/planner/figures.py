"""Measures the gap to exhaustive search for docs/planner.md: `PYTHONPATH=tests python -m planner.figures`."""

import numpy as np
from planner.exhaustive import compute_gap

from mtamcr_env import Rules

if __name__ == "__main__":
    for k_p, k_v in ((1, 1), (2, 2), (3, 1), (3, 3)):
        for rule in ("rollout", "threshold"):
            gaps = [compute_gap(seed, 12, 9, Rules(k_p, k_v, 30), option_rule=rule) for seed in range(20)]
            print(f"k_p={k_p}, k_v={k_v}, {rule}: mean {np.mean(gaps):.2%}, worst {max(gaps):.2%}")
