"""SciPy's conjugate gradients on a large five-point matrix."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg


def deflection(stiffness, load):
    return scipy.sparse.linalg.cg(stiffness, load, rtol=1e-10)[0]


n = 700
bands = [np.full(n * n - abs(k), 4.05 if k == 0 else -1.0) for k in (-n, -1, 0, 1, n)]
stiffness = scipy.sparse.diags(bands, [-n, -1, 0, 1, n], format="csr")
load = np.cos(np.arange(n * n) ** 1.1)
print(f"{float(deflection(stiffness, load).max()):.5f}")
