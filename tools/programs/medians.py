"""A rolling median's outliers, by sorting many short windows, one call for each."""

import numpy as np


def outliers(window):
    middle = np.sort(window)[len(window) // 2]
    return int((np.abs(window - middle) > 0.9).sum())


signal = np.sin(np.arange(40_000.0) ** 1.3)
print(sum(outliers(signal[start : start + 501]) for start in range(39_000)))
