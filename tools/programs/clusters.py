"""k-means, with a mask for each cluster. The work is in main, which also prints."""

import numpy as np


def main(points, k):
    centres = points[:k].copy()
    for _ in range(8):
        distances = (centres**2).sum(1) - 2 * points @ centres.T
        labels = distances.argmin(1)
        for j in range(k):
            centres[j] = points[labels == j].mean(0)
    print(f"{float(centres.sum()):.4f}")
    return centres


points = np.sin(np.arange(300_000.0 * 32) ** 1.1).reshape(-1, 32)
main(points, 16)
