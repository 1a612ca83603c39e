import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gonogo
from gonogo.gpu import pinned, staging, transfer
from gonogo.gpu.device import cp
from tests.gpu.calls import delay
from tests.multigrid.test_copies import COPIES

gpu = pytest.mark.gpu
VIEWS = [np.s_[...], np.s_[::-1], np.s_[:, ::2], np.s_[1:3], np.s_[0], np.s_[:0], np.s_[0, 0, ...]]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(staging, "SMALLEST", 2**12)
    monkeypatch.setattr(staging, "_PIECE", 2**12)


@given(shape=st.lists(st.integers(1, 9), min_size=1, max_size=4), limit=st.integers(1, 100))
def test_parts_cover_an_array_in_order(shape, limit):
    array = np.arange(np.prod(shape)).reshape(shape).T
    parts = list(staging._parts(array, limit))
    assert max(part.size for part in parts) <= limit
    assert np.array_equal(np.concatenate([part.ravel() for part in parts]), array.ravel())


@gpu
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("view", VIEWS)
def test_any_layout_is_uploaded_and_downloaded(small_pieces, order, view):
    x = np.random.default_rng(0).random((37, 1501)).copy(order)[view]
    assert np.array_equal(gonogo.upload(x).get(), x)
    assert np.array_equal(gonogo.upload(x.astype(">f8")).get(), x)
    assert np.array_equal(transfer.to_gpu(x, np.complex64, "F").get(), x.astype(np.complex64))
    for out in (None, np.empty(x.shape), np.empty(x.shape, order="F"), np.empty((*x.shape, 2))[..., 0]):
        assert np.array_equal(transfer.to_host(gonogo.upload(x), out), x)


@gpu
@pytest.mark.parametrize("order", "CF")
def test_only_the_lower_triangle_is_uploaded(small_pieces, order):
    x, on_gpu = np.random.default_rng(0).random((203, 203)).copy(order), cp.zeros((203, 203), order=order)
    staging.send(x, on_gpu, lower_only=True)
    assert np.array_equal(np.tril(on_gpu.get()), np.tril(x))
    assert np.count_nonzero(on_gpu.get()) < 0.6 * x.size


@gpu
@pytest.mark.parametrize("make", [np.empty, gonogo.empty_pinned])
@pytest.mark.parametrize("size", [9, 2**23 + 1])
def test_an_array_may_change_once_it_is_uploaded(make, size):
    x = make(size)
    x[:] = np.arange(size)
    on_gpu = gonogo.upload(x)
    x[::-1] = 0
    assert np.array_equal(on_gpu.get(), np.arange(size))


@gpu
def test_results_stay_valid_when_the_pinned_pool_is_exhausted(monkeypatch):
    monkeypatch.setattr(pinned, "_results", pinned._Pool(2**16))
    monkeypatch.setattr(pinned, "_staging", pinned._Pool(2**22))
    solver = gonogo.LU(np.eye(4))
    solver.solve(np.ones((4, 2000)))  # its block must be freed for smaller ones
    kept = [solver.solve(np.full(4, k))[1:] for k in range(40)]
    assert [x[0] for x in kept] == list(range(40))
    assert [pinned.is_pinned(x) for x in kept] == [True] * 16 + [False] * 24
    assert solver.prepare().solve(np.ones(4)).tolist() == [1] * 4
    large = np.arange(2.0**21)
    assert np.array_equal(gonogo.download(gonogo.upload(large)).result(), large)
    del kept
    assert pinned.is_pinned(solver.solve(np.ones(4)))
    assert (pinned._results.held, pinned._staging.held) == (2**16, 2**22)
    assert gonogo.set_pinned_limit(0) == 2**16 + 2**22
    assert pinned._results.held == pinned._staging.held == 0


@pytest.mark.parametrize("limit", [-1, 0.5, "1 GiB"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ValueError, match=r"whole.*bytes"):
        gonogo.set_pinned_limit(limit)


@gpu
@pytest.mark.parametrize("side", [8, 2048])
def test_a_download_holds_the_values_at_its_call(side):
    expected = np.arange(side**2, dtype=float).reshape(side, -1)
    x = cp.asarray(expected)
    pending = [gonogo.download(view) for view in (x, x.T, x[::2], x[:0])]
    x.fill(0)
    gonogo.download(x)  # dropped in mid-copy
    for download, values in zip(pending, (expected, expected.T, expected[::2], expected[:0]), strict=True):
        assert np.array_equal(download.result(), values)
    with pytest.raises(ValueError, match="CuPy array"):
        gonogo.download(expected)


@gpu
def test_a_registered_array_may_change_once_it_is_uploaded():
    x = np.ones(2**18)
    cp.cuda.runtime.hostRegister(x.ctypes.data, x.nbytes, 0)
    try:
        gonogo.upload(x)
        delay()
        on_gpu = gonogo.upload(x)
        x[:] = 0
        assert on_gpu.get().all()
    finally:
        cp.cuda.runtime.hostUnregister(x.ctypes.data)


@gpu
@pytest.mark.parametrize("first_use", ["gonogo.upload(x)", "pass"])
def test_a_thread_that_outlives_the_main_one_can_upload(first_use):
    script = f"""if True:
        import threading, cupy, gonogo, numpy
        x = numpy.ones(2**22)
        {first_use}
        def work():
            threading.main_thread().join()
            print(gonogo.upload(x).get().sum())
        threading.Thread(target=work).start()"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) == 2**22


@gpu
@pytest.mark.parametrize("how", COPIES)
def test_a_download_can_be_copied(how):
    assert COPIES[how](gonogo.download(cp.arange(3))).result().tolist() == [0, 1, 2]


@gpu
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
