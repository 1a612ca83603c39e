"""Solves and factorizations of a stack of small matrices, and the solve again at smaller batches."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from gonogo.harness.case import Case, Size, Trial, Workload, as_numpy
from gonogo.harness.placement import CPU, HOST, RESIDENT, UPLOAD, Library, Step
from gonogo.studies import factorizations
from gonogo.studies.batches import crout, lanes, members, peers
from gonogo.studies.batches.lapack import Lapack
from gonogo.studies.batches.rival import Rival
from gonogo.studies.rivals.crout import LARGEST as LARGEST_CROUT
from gonogo.studies.rivals.mkl import MKL

_SIZES, _QUICK_SIZES = (4, 8, 16, 32, 64, 128, 256), (16, 64)
_ELEMENTS, _QUICK_ELEMENTS, _MOST_MEMBERS = 2**24, 2**16, 2**18
_SWEEP = (1, 16, 256, 4096, 65536)
# Threads queue for OpenBLAS's lock at each member. Up to this order they gain nothing, and so many take seconds.
_LOCK_BOUND_ORDER, _LOCK_BOUND_MEMBERS = 16, 2**16
_TITLES = {
    "batch_solve": "Solving a stack of systems",
    "batch_lu": "LU factorization of a stack",
    "batch_cholesky": "Cholesky factorization of a stack",
}
_BY_ORDER, _BY_BATCH = Size("n", dependent=("batch",)), Size("batch", "matrices in the stack")


def jobs(
    quick: bool,
    sizes: Sequence[int] | None = None,
    batch: Sequence[int] | None = None,
    dtype: str = "float64",
    seed: int = 0,
) -> Iterator[Case]:
    elements, orders = (_QUICK_ELEMENTS, sizes or _QUICK_SIZES) if quick else (_ELEMENTS, sizes or _SIZES)
    full = {n: min(max(elements // n**2, 1), _MOST_MEMBERS) for n in orders}
    for name, title in _TITLES.items():
        for n in orders:
            for count in batch or [full[n]]:
                yield from _cases(name, title, _BY_BATCH if batch else _BY_ORDER, n, count, dtype, seed)
    for n in () if batch else orders:
        for count in _SWEEP:
            if count < full[n]:
                yield from _cases("batch_sweep", "Solving a smaller stack", _BY_BATCH, n, count, dtype, seed)


def _cases(name: str, title: str, size: Size, n: int, batch: int, dtype: str, seed: int) -> Iterator[Case]:
    kind, solves = "cholesky" if name == "batch_cholesky" else "lu", name in ("batch_solve", "batch_sweep")
    sides = partial(members.right_hand_sides, n, batch, dtype, seed)

    def trial(variant: int) -> Trial:
        a = members.matrices(kind, b := sides(), seed, variant)
        return members.trial((a, b) if solves else (a,), a, b)

    def solution(solve: factorizations.Solve, library: Library) -> np.ndarray:
        """A factor is checked by solving with it."""
        return as_numpy(solve(library.upload(sides())), library)

    numbers = n * n + 2 * n if solves else 2 * n * n if kind == "lu" else n * (n + 1)
    work = Workload(
        name,
        dtype,
        {"n": n, "batch": batch},
        lambda: [trial(0), trial(1)],
        flops=batch * (n**3 * (2 if kind == "lu" else 1) // 3 + 2 * n * n * solves),
        bytes=batch * numbers * np.dtype(dtype).itemsize,
        copies=4 if name == "batch_lu" else 8,
        read=as_numpy if solves else solution,
        title=title,
        size=size,
    )
    for placement in (HOST if solves else UPLOAD, RESIDENT):
        for impl in peers.IMPLEMENTATIONS:
            set_up = partial(peers.solve, impl.name) if solves else partial(peers.factor, impl.name, kind)
            yield work.case(impl, placement, set_up)

    def step(make: Callable[..., Rival], **options: bool) -> Step:
        rival = make(kind, n, batch, dtype, **options)
        return rival.solve if solves else rival.factor

    if n <= lanes.LARGEST:
        yield from work.on_cpu("lanes", partial(step, lanes.Lanes), always_serial=False)
    if kind == "lu" and crout.SMALLEST <= n <= LARGEST_CROUT:
        yield from work.on_cpu("crout", partial(step, crout.Crout), always_serial=False)
    yield from work.on_cpu("mkl", partial(step, Lapack, by_mkl=True), library=MKL, always_serial=False)
    for impl in work.cpu_variants("scipy", primary=True):
        if impl.threads == 1 or batch < _LOCK_BOUND_MEMBERS or n > _LOCK_BOUND_ORDER:
            yield work.case(impl, CPU, partial(step, Lapack))
