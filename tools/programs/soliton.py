"""A split-step solver for many fibres at once, with scipy.fft's names imported."""

import numpy as np
from scipy.fft import fft, fftfreq, ifft


class Fibre:
    def __init__(self, points):
        self.dispersion = np.exp(-0.005j * (2 * np.pi * fftfreq(points, 40 / points)) ** 2)

    def propagate(self, field, steps):
        for _ in range(steps):
            field = ifft(self.dispersion * fft(field * np.exp(0.01j * np.abs(field) ** 2)))
        return field


fibre = Fibre(4096)
pulses = np.linspace(0.5, 2, 128)[:, None] / np.cosh(np.linspace(-20, 20, 4096)) + 0j
print(f"{float(np.abs(fibre.propagate(pulses, 30)).max()):.4f}")
