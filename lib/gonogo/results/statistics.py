"""The median of a set of samples, and how well it is known."""

import math
from collections.abc import Sequence
from functools import cache

FEWEST_SAMPLES = 6  # the smallest and largest of fewer do not bracket the median with 95% confidence


@cache
def _rank(count: int) -> int:
    """The most samples that can be dropped at each end with the rest still bracketing the median at 95%."""
    below = 0
    for dropped in range(count):
        below += math.comb(count, dropped)
        if 40 * below > 2**count:
            return dropped - 1
    return -1


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median and its 95% interval, from order statistics, so no distribution is assumed."""
    ordered = sorted(samples)
    median = (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
    rank = _rank(len(ordered))
    return (median, ordered[rank], ordered[-1 - rank]) if rank >= 0 else (median, math.nan, math.nan)
