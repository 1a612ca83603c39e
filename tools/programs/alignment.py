"""Dynamic time warping, one element at a time."""

import numpy as np


def warp(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[-1, -1]


t = np.linspace(0, 6, 60)
print(f"{sum(float(warp(np.sin(t), np.sin(t + shift / 50))) for shift in range(150)):.2f}")
