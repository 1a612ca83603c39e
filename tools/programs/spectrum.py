"""A covariance matrix's eigenvalues. Straight-line statements, with no function and no loop."""

import numpy as np

samples = np.sin(np.arange(6000.0 * 2000) ** 1.1).reshape(6000, 2000)
print(samples.shape)
centred = samples - samples.mean(axis=0)
covariance = centred.T @ centred / len(samples)
variances = np.linalg.eigvalsh(covariance)
print(f"{float(variances[-1]):.4f}")
