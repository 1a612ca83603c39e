"""The batches study's CPU rivals, its check and its cases."""

from functools import partial

import numpy as np
import pytest

from gonogo import studies
from gonogo.harness import threads
from gonogo.harness.case import Skip
from gonogo.studies.batches import members
from gonogo.studies.batches.crout import Crout
from gonogo.studies.batches.lanes import Lanes
from gonogo.studies.batches.lapack import Lapack
from tests.dense.systems import assert_solves

pytestmark = pytest.mark.xdist_group("numba")  # or two workers would compile the same rival at once
RIVALS = {"lanes": Lanes, "crout": Crout, "scipy": Lapack, "mkl": partial(Lapack, by_mkl=True)}
every_rival = pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name in RIVALS for kind in ("lu", "cholesky") if name != "crout" or kind == "lu"],
)


def stack(kind, n, batch, dtype="float64"):
    b = members.right_hand_sides(n, batch, dtype, 0)
    return members.matrices(kind, b, 0, 0), b


def rival(name, kind, a):
    try:
        return RIVALS[name](kind, a.shape[1], len(a), a.dtype.name)
    except Skip as reason:
        pytest.skip(str(reason))


@pytest.mark.slow
@every_rival
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [3, 9, 33])
def test_a_rival_solves_every_member(name, kind, dtype, n):
    a, b = stack(kind, n, 37, dtype)
    if kind == "lu":
        a[::2, 0, 0] = 0  # which needs a pivot
    before = a.copy()
    for count in (1, threads.cores()):
        with threads.limit(count):
            made = rival(name, kind, a)
            solutions = [made.solve(a, -b).copy(), -made.factor(a)(b)]
            assert threads.allowed() == count
        for x in solutions:
            for member in zip(a, x, -b, strict=True):
                assert_solves(*member)
    assert np.array_equal(a, before)


@pytest.mark.slow
@every_rival
@pytest.mark.parametrize("column", [0, 8])
def test_a_rival_notices_a_member_that_fails(name, kind, column):
    a, _ = stack(kind, 9, 37)
    a[35, :, column] = a[35, column] = 0
    with pytest.raises(np.linalg.LinAlgError):
        rival(name, kind, a).factor(a)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_check_finds_one_member_that_is_slightly_wrong(dtype):
    a, b = stack("lu", 4, 50_000, dtype)
    trial, x = members.trial((a, b), a, b), np.linalg.solve(a, b)
    assert trial.error(x) <= trial.tolerance
    x[-7, 0] += 200 * np.finfo(dtype).eps * abs(x[-7]).max()
    assert trial.error(x) > trial.tolerance


def test_the_check_allows_what_lapack_itself_loses():
    """Wilkinson's matrix, on which partial pivoting grows as 2ⁿ."""
    a, b = stack("lu", 30, 3)
    a[1] = 2 * np.eye(30) - np.tri(30)
    a[1, :, -1] = 1
    x = np.linalg.solve(a, b)
    assert abs(b - a @ x).max() > 1e-11
    assert (trial := members.trial((a, b), a, b)).error(x) <= trial.tolerance


def test_the_batches():
    def batches(workload, **parameters):
        cases = (case.workload for case in studies.plan("batches", False, **parameters).jobs)
        return sorted({tuple(work.params.values()) for work in cases if work.name == workload})

    assert batches("batch_lu") == [(4, 2**18), (8, 2**18), *((2**k, 2 ** (24 - 2 * k)) for k in range(4, 9))]
    assert batches("batch_sweep", sizes=128) == [(128, 1), (128, 16), (128, 256)]
    assert batches("batch_solve", sizes=5, batch="7,70") == [(5, 7), (5, 70)] and not batches("batch_sweep", batch=7)


@pytest.mark.parametrize(
    ("n", "batch", "threaded"), [(8, 4096, True), (8, 2**16, False), (32, 2**16, True), (128, 2**16, True)]
)
def test_scipy_has_threads_except_on_very_many_small_matrices(n, batch, threaded):
    impls = {job.impl for job in studies.plan("batches", sizes=[n], batch=[batch]).jobs}
    assert "scipy_serial" in impls and ("scipy" in impls) == threaded
