"""One cheap pass over each of many large arrays. A port would spend its time on PCIe."""

import numpy as np


def calibrate(raw):
    return raw * 1.02


raw = np.linspace(0, 1, 1_000_000)
print(f"{sum(float(calibrate(raw)[-1]) for _ in range(600)):.1f}")
