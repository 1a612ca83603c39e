"""The median of a set of samples, and its confidence interval."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr

FEWEST_SAMPLES = 6  # the smallest and largest of fewer do not bracket the median with 95% confidence


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median and its 95% interval, from order statistics, so no distribution is assumed."""
    ordered = sorted(samples)
    rank = np.count_nonzero(bdtr(np.arange(len(ordered)), len(ordered), 0.5) <= 0.025)
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (math.nan, math.nan)
    return statistics.median(ordered), low, high
