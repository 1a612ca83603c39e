"""The Mandelbrot set, which updates only the points that have not escaped."""

import numpy as np


def escape_times(c, limit):
    z, times = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(limit):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        times += inside
    return times


axis = np.linspace(-1.6, 1.6, 1200)
c = axis - 0.5 + 1j * axis[:, None]
print(int(escape_times(c, 25).sum()))
