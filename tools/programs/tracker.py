"""A Kalman filter with four states. Tiny matrices, one time step after another."""

import numpy as np
from numpy.linalg import inv

F, H = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)


def track(measurements):
    x, p = np.zeros(4), np.eye(4)
    for z in measurements:
        x, p = F @ x, F @ p @ F.T + 0.01 * np.eye(4)
        gain = p @ H.T @ inv(H @ p @ H.T + np.eye(2))
        x, p = x + gain @ (z - H @ x), p - gain @ H @ p
    return x


path = np.cos(0.01 * np.arange(400.0)).reshape(-1, 2)
print(f"{sum(float(track(path * scale)[0]) for scale in range(60)):.3f}")
