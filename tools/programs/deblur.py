"""Richardson-Lucy deconvolution in single precision, through scipy.ndimage."""

import numpy as np
from scipy import ndimage


def deblur(image, sigma, rounds):
    estimate = np.full_like(image, 0.5)
    for _ in range(rounds):
        ratio = image / (ndimage.gaussian_filter(estimate, sigma) + 1e-6)
        estimate *= ndimage.gaussian_filter(ratio, sigma)
    return estimate


side = np.linspace(0, 40, 1500, dtype=np.float32)
image = 1.5 + np.sin(side) * np.cos(side[:, None])
print(f"{float(deblur(image, 2.0, 8).max()):.3f}")
