"""PageRank on a large sparse graph, in a while loop at the top level."""

import numpy as np
from scipy.sparse import csr_matrix

n = 1_000_000
source = np.arange(8 * n) // 8
links = csr_matrix((np.full(8 * n, 1 / 8), (np.arange(8 * n) ** 2 % 999_983, source)), shape=(n, n))
rank, count = np.full(n, 1 / n), 0
while count < 60:
    rank = 0.85 * (links @ rank) + 0.15 / n
    count += 1
print(f"{float(rank.max()):.3e}")
