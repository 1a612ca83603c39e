"""Dense solvers as ordinary Python objects."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import gonogo
from gonogo.gpu.device import cp
from tests.dense.systems import assert_solves, system
from tests.multigrid.test_copies import COPIES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("name", ["Cholesky", "LU"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_copy_solves_once_the_original_is_gone(how, prepare, name, dtype):
    a, b = system(name, 70, dtype)
    solver = getattr(gonogo, name)(a)
    (solver.prepare() if prepare else solver).solve(cp.asarray(b))
    twin, path = COPIES[how](solver), solver.path
    del solver
    others = [cp.full(a.shape, 7, dtype) for _ in range(4)]
    assert twin.path == path
    assert_solves(a, twin.solve(cp.asarray(b)).get(), b)
    wide = b.astype(np.promote_types(dtype, float))
    assert_solves(a, twin.solve(wide), wide)
    assert_solves(a, COPIES[how](twin).prepare().solve(wide), wide)
    del others


def test_a_pickled_solver_works_in_another_process():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).solve([1., 2]).round(9).tolist())"
    solver = pickle.dumps(gonogo.LU([[4.0, 1], [2, 3]]).prepare())
    assert subprocess.check_output([sys.executable, "-c", script], input=solver).strip() == b"[0.1, 0.6]"
