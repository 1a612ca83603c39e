"""Labels the regions of `multigrid/regions.py` on the CPU, by union-find over which coefficients are not zero.

While it runs, a label is 1 + the index of an earlier cell of the same region, or of the cell itself if that is the
first. OPEN stands for a cell before all others, to which every cell with `extra` is joined.
"""

from typing import Any

import numpy as np

from gonogo.multigrid.cpu.loops import at, small_step, step
from gonogo.multigrid.regions import INACTIVE, OPEN

ALONG_Z, ALONG_Y, ALONG_X, HAS_EXTRA = 1, 2, 4, 8  # the bits of a cell's pattern


@small_step
def _root(labels: Any, cell: int) -> int:
    if labels[cell] == INACTIVE:
        labels[cell] = cell + 1
    node: Any = cell + 1
    while node != OPEN and labels[node - 1] != node:
        parent = np.int64(labels[node - 1])
        grandparent = np.int64(labels[parent - 1]) if parent != OPEN else parent
        labels[node - 1] = grandparent  # halves the path
        node = grandparent
    return node


@small_step
def _join(labels: Any, first: int, second: int) -> None:
    if first != second:
        labels[max(first, second) - 1] = min(first, second)


@step
def label_regions(patterns: np.ndarray, all_labels: np.ndarray, sizes: np.ndarray) -> int:
    """Both have shape (batch, nz, ny, nx). Returns the number of sealed regions, whose sizes start at sizes[1]."""
    batch, nz, ny, nx = patterns.shape
    count = 0
    for m in range(batch):
        pattern, labels = at(patterns[m], 0), at(all_labels[m], 0)
        for cell in range(nz * ny * nx):
            labels[cell] = INACTIVE
        for row in range(nz * ny):
            start = row * nx
            above = ((row + ny) % (nz * ny) - row) * nx
            north = nx if (row + 1) % ny else (1 - ny) * nx
            for cell in range(start, start + nx):
                bits = pattern[cell]
                west = pattern[cell - 1] if cell > start and pattern[cell - 1] & ALONG_X else 0
                for bit, offset in ((ALONG_Z, above), (ALONG_Y, north)):
                    # Most faces close a square whose other three sides are joined already.
                    if bits & bit and not (west & bit and pattern[cell + offset - 1] & ALONG_X):
                        _join(labels, _root(labels, cell), _root(labels, cell + offset))
                if bits & ALONG_X:
                    east = cell + 1 if cell + 1 < start + nx else start
                    if labels[east] == INACTIVE and labels[cell] != INACTIVE and east > cell:
                        labels[east] = labels[cell]
                    elif labels[east] != labels[cell] or labels[cell] == INACTIVE:
                        _join(labels, _root(labels, cell), _root(labels, east))
                if bits & HAS_EXTRA:
                    _join(labels, _root(labels, cell), np.int64(OPEN))
        for cell in range(nz * ny * nx):
            parent = np.int64(labels[cell])
            if parent == cell + 1:
                count += 1
                labels[cell], sizes[count] = count, 1
            elif parent > OPEN:
                labels[cell] = label = labels[parent - 1]
                sizes[label] += 1
    return count
