"""Dense solvers, transfers and their results as ordinary Python objects."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gonogo
from gonogo.gpu import pinned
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


@pytest.mark.parametrize("how", COPIES)
def test_a_download_can_be_copied(how):
    assert COPIES[how](gonogo.download(cp.arange(3))).result().tolist() == [0, 1, 2]


def test_a_pickled_solver_works_in_another_process():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).solve([1., 2]).round(9).tolist())"
    solver = pickle.dumps(gonogo.LU([[4.0, 1], [2, 3]]).prepare())
    assert subprocess.check_output([sys.executable, "-c", script], input=solver).strip() == b"[0.1, 0.6]"


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("old_linux", [False, True])
@pytest.mark.parametrize("size", [8, 2**20])
def test_a_result_is_private_across_fork(size, old_linux, monkeypatch):
    if old_linux:
        monkeypatch.setattr(pinned, "_FORK_COPIES_PINNED", False)
    y = gonogo.fft.ifft(np.ones(size, complex))
    assert pinned.is_pinned(y)
    read, write = os.pipe()
    if not (child := os.fork()):
        os.read(read, 1)
        unchanged = y[0] == 1 and y[1] != 3
        y[:] = 5
        os._exit(not unchanged)
    y[1] = 3
    os.write(write, b".")
    assert os.waitpid(child, 0)[1] == 0
    assert y[:3] == pytest.approx([1, 3, 0])
    assert gonogo.fft.fft(y)[0] == pytest.approx(4)  # the GPU sees what the parent wrote after the fork
    del y
    assert gonogo.fft.fft(np.ones(size, complex))[:2] == pytest.approx([size, 0])
