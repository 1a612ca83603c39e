import copy
import pickle

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import gonogo
from gonogo.dense import stacks
from gonogo.gpu import staging
from gonogo.gpu.device import cp, on_gpu
from tests.dense.systems import assert_solves, awkward_columns, gaussian, kahan

gpu = pytest.mark.gpu
TYPES = ["float32", "float64", "complex64", "complex128"]
every_type = pytest.mark.parametrize("dtype", TYPES)
both_solvers = pytest.mark.parametrize("name", ["Cholesky", "LU"])
every_way = pytest.mark.parametrize("name", ["Cholesky", "LU", "solve"])
# Both sides of each change of kernel, and of a block's first panels and warps.
ORDERS = [1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 130]


def normal(shape, dtype="float64", seed=0):
    values = np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]
    return (values if "complex" in dtype else values.real).astype(dtype)


def matrices(name, leading, n, dtype="float64"):
    m = normal((*leading, n, n), dtype, n)
    if name != "Cholesky":
        return m
    product = m @ m.conj().mT
    return (product + product.conj().mT) / 2 + np.eye(n, dtype=dtype)  # Hermitian to the last bit


def solved(name, a, b):
    return gonogo.solve(a, b) if name == "solve" else getattr(gonogo, name)(a).solve(b)


def assert_solves_all(a, x, b, trans=0):
    x, expected = cp.asnumpy(x), np.linalg.solve(a, b)
    assert (x.shape, x.dtype) == (expected.shape, expected.dtype)
    x, b = (x[..., None], b[:, None]) if b.ndim == 1 else (x, b)
    leading = x.shape[:-2]
    a, b = (np.broadcast_to(each, leading + each.shape[-2:]) for each in (a, b))
    for index in np.ndindex(leading):
        assert_solves(a[index], x[index], b[index], trans)


@gpu
@every_way
@every_type
@pytest.mark.parametrize("n", [*ORDERS, stacks.LARGEST, stacks.LARGEST + 1])
def test_every_member_has_lapacks_backward_error(name, dtype, n):
    count = 37 if n <= 32 else 2  # more than one block holds, and the last block is not full
    a, b = matrices(name, (count,), n, dtype), normal((count, n, 6), dtype)
    assert_solves_all(a, solved(name, a, b[..., :1]), b[..., :1])
    resident = cp.asarray(a), cp.asarray(b)
    assert_solves_all(a, solved(name, *resident).get(), b)
    assert np.array_equal(resident[0].get(), a) and np.array_equal(resident[1].get(), b)


@gpu
@every_type
@pytest.mark.parametrize("trans", [1, 2])
@pytest.mark.parametrize("n", [3, 16, 31, 70, stacks.LARGEST + 1])
def test_transposed_solves(dtype, trans, n):
    a, b = matrices("LU", (3,), n, dtype), normal((3, n, 2), dtype)
    solver = gonogo.LU(a)
    for columns in (b, b[..., :1]):
        assert_solves_all(a, solver.solve(columns, trans), columns, trans)


def laid_out(values, data):
    """The same values, on either side, with the axes in any order in memory and perhaps a reversed step."""
    order, step = data.draw(st.permutations(range(values.ndim))), data.draw(st.sampled_from([1, -2]))
    move = data.draw(st.sampled_from([np.asarray, cp.asarray]))
    stored = np.repeat(values.transpose(order), abs(step), axis=-1)[..., :: np.sign(step)].copy()
    return move(stored)[..., ::step].transpose(np.argsort(order).tolist())


@gpu
@every_way
@given(data=st.data())
def test_any_shapes_layouts_and_types_agree_with_numpy(name, data):
    leading = data.draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3)).input_shapes
    n, columns = data.draw(st.sampled_from(ORDERS[:-1])), data.draw(st.sampled_from([None, 1, 2, 5]))
    a = matrices(name, leading[0], n, data.draw(st.sampled_from(TYPES)))
    b = normal((*leading[1], n, columns) if columns else (n,), data.draw(st.sampled_from(TYPES)))
    given_b = laid_out(b, data)
    x = solved(name, laid_out(a, data), given_b)
    assert on_gpu(x) == on_gpu(given_b)
    assert_solves_all(a, x, b)


@gpu
@every_way
@pytest.mark.parametrize("n", [6, 40, stacks.LARGEST + 1])
def test_broadcasting_that_no_single_stride_describes(name, n):
    a, b = matrices(name, (2, 1, 2), n), normal((3, 1, n, 1))
    assert_solves_all(a, solved(name, cp.asarray(a), cp.asarray(b)), b)
    assert_solves_all(a, solved(name, a, b[0, 0, :, 0]), b[0, 0, :, 0])
    assert_solves_all(a[0, 0, 0], solved(name, a[0, 0, 0], b), b)


def hard_matrices(n):
    rng = np.random.default_rng(n)
    m, scales = rng.normal(size=(n, n)), 10.0 ** rng.uniform(-12, 12, n)
    close = m * 0.1 * np.tri(n).T
    close[:, 0] = 1 + np.arange(n) * 2.0**-45  # candidates that differ in their last bits only
    hollow = [m * (1 - np.eye(n)), np.eye(n)[rng.permutation(n)], np.eye(n)[::-1] + 1e-20 * m]
    return [*hollow, close, m * scales, m * scales[:, None], kahan(n, 0.3), gaussian(n, 5, 1e-5)]


@gpu
@pytest.mark.parametrize("name", ["LU", "solve"])
@pytest.mark.parametrize("dtype", TYPES[:2])
@pytest.mark.parametrize("n", [4, 13, 32, 75])
def test_hard_matrices(name, dtype, n):
    a = np.array(hard_matrices(n), dtype)
    b = np.array([awkward_columns(member) for member in a])
    assert_solves_all(a, solved(name, a, b), b)


@gpu
@pytest.mark.parametrize("n", [4, 8, 32, 75])
def test_the_pivots_are_lapacks(n):
    a = np.array([*matrices("LU", (9,), n), hard_matrices(n)[3]])
    pivot_rows = np.argsort(gonogo.LU(a)._stack._steps.get(), axis=-1)
    for member, rows in zip(a, pivot_rows, strict=True):
        assert np.array_equal(rows, np.argsort(scipy.linalg.lu(member, p_indices=True)[0]))


@gpu
@every_way
@every_type
@pytest.mark.parametrize("n", [3, 40])
def test_members_at_the_ends_of_the_range(name, dtype, n):
    limits, plain = np.finfo(dtype), (np.eye(n) + np.ones((n, n))).astype(dtype)
    scales = np.array([limits.tiny / 64, 1, limits.max / 256], limits.dtype)[:, None, None]
    x = solved(name, plain * scales, plain[:, :1] * scales)
    assert abs(x - np.eye(n, 1)).max() < 1e3 * n * limits.eps


@gpu
@both_solvers
@every_type
@pytest.mark.parametrize("n", [1, 2, 7, 32, 70, stacks.LARGEST + 1])
def test_slogdet_and_lower_agree_with_numpy(name, dtype, n):
    stack, eps = matrices(name, (2, 3) if n < 100 else (2, 1), n, dtype), np.finfo(dtype).eps
    for a, move in ((stack, np.asarray), (stack, cp.asarray), (stack[0, 0], np.asarray), (stack[1, 0], cp.asarray)):
        solver, expected = getattr(gonogo, name)(move(a)), np.linalg.slogdet(a)
        for part, reference in zip(solver.slogdet(), expected, strict=True):
            assert on_gpu(part) == (move is cp.asarray) and (part.shape, part.dtype) == (a.shape[:-2], reference.dtype)
            assert np.allclose(cp.asnumpy(part), reference, rtol=10 * eps, atol=200 * n * eps)
        if name == "Cholesky":
            lower, reference = solver.lower(), np.linalg.cholesky(a)
            assert on_gpu(lower) == (move is cp.asarray) and lower.dtype == dtype
            assert not np.triu(cp.asnumpy(lower), 1).any()
            assert abs(cp.asnumpy(lower) - reference).max() <= 20 * n * eps * abs(reference).max()


@gpu
@pytest.mark.parametrize("n", [4, 20, 50])
def test_the_sign_of_a_permutation_and_a_determinant_out_of_range(n):
    a = np.array([np.eye(n)[np.random.default_rng(seed).permutation(n)] for seed in range(20)])
    sign, logarithm = gonogo.LU(a * 1e300).slogdet()
    assert np.array_equal(sign, np.linalg.det(a)) and logarithm == pytest.approx(n * np.log(1e300))


@gpu
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n", [6, 40])
def test_cholesky_reads_the_lower_triangles(n, order):
    a, b = matrices("Cholesky", (3,), n, "complex128"), normal((n,))
    assert_solves_all(a, gonogo.Cholesky(np.where(np.tri(n), a, np.nan).copy(order)).solve(b), b)


@gpu
@every_way
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [3, 16, 40, stacks.LARGEST + 1])
def test_the_first_member_that_fails_is_named(name, dtype, n):
    good, b = matrices(name, (2, 3), n, dtype), normal((2, 1, 1, n, 1), dtype)
    a = good.copy()
    a[1, 1, :, n - 2] = a[1, 2] = 0
    with pytest.raises(np.linalg.LinAlgError, match=rf"pivot {n - 1}\b.*\b{n}\b.*\(1, 1\)"):
        solved(name, a, b)
    for bad in (np.nan, -np.inf):
        a[0, 2, n - 1, 0] = bad
        with pytest.raises(ValueError, match=r"NaN.*index 2\b") as raised:
            solved(name, cp.asarray(a[0]), b)
        assert raised.type is ValueError
    assert_solves_all(good[0, :1], solved(name, good[0, :1], b), b)


@gpu
@every_type
@pytest.mark.parametrize("n", [2, 9, 50])
def test_two_equal_rows_are_singular(dtype, n):
    for a in matrices("LU", (10, 1), n, dtype).real.astype(dtype):
        a[0, -1] = a[0, 0]
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            gonogo.solve(a, np.ones(n, dtype))


@gpu
@every_way
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((0, 3, 3), (0, 3, 2)),
        ((2, 0, 40, 40), (40,)),
        ((0, 600, 600), (600, 1)),
        ((2, 3, 3), (2, 3, 0)),
        ((1, 3, 3), (0, 3, 1)),
        ((3, 3), (0, 3, 1)),
        ((2, 0, 0), (2, 0, 4)),
    ],
)
def test_empty_stacks_have_numpys_shapes(name, a, b):
    a, b = np.broadcast_to(np.eye(a[-1]), a).copy(), np.ones(b)
    assert solved(name, a, b).shape == solved(name, cp.asarray(a), cp.asarray(b)).shape == np.linalg.solve(a, b).shape
    if name != "solve":
        assert np.array_equal(getattr(gonogo, name)(a).slogdet(), np.linalg.slogdet(a))


@gpu
@both_solvers
@pytest.mark.parametrize("columns", [1, 5])
@pytest.mark.parametrize("n", [5, 40, stacks.LARGEST + 1])
def test_out_and_copies_of_a_solver(name, n, columns):
    a, b = matrices(name, (2,), n), normal((2, n, columns))
    solver = getattr(gonogo, name)(a).prepare()
    for out in (np.empty(b.shape), np.empty(b.shape, order="F"), gonogo.empty_pinned(b.shape), cp.empty(b.shape)):
        out[...] = cp.asarray(b) if on_gpu(out) else b
        assert solver.solve(out, out=out) is out
        assert_solves_all(a, out, b)
    for other in (copy.deepcopy(solver), pickle.loads(pickle.dumps(solver))):
        assert_solves_all(a, other.solve(b), b)


@gpu
@every_way
@pytest.mark.parametrize(("count", "n"), [(301, 5), (9, 40), (1, 40)])
def test_work_that_follows_an_upload_in_pieces(monkeypatch, name, count, n):
    monkeypatch.setattr(staging, "SMALLEST", 1)
    monkeypatch.setattr(staging, "_PIECE", 4096)
    a, b = matrices(name, (count,), n), normal((count, n, 1))
    for host in (a, np.asfortranarray(a), a.astype(">f8")):
        assert_solves_all(a, solved(name, host, b), b)
    a[-1] = 0
    with pytest.raises(np.linalg.LinAlgError, match=f"index {count - 1} "):
        solved(name, a, b)


@gpu
@pytest.mark.parametrize(("n", "copies"), [(32, 0), (33, 1)])
def test_the_workspace_of_solve(n, copies):
    a, b, sizes = cp.asarray(matrices("LU", (64,), n)), cp.ones((64, n, 1)), []
    allocate = cp.cuda.get_allocator()
    with cp.cuda.using_allocator(lambda size: sizes.append(size) or allocate(size)):
        gonogo.solve(a, b)
    assert b.nbytes <= sum(sizes) <= copies * a.nbytes + 2 * b.nbytes


@gpu
@every_way
@pytest.mark.parametrize("n", [32, 64])
def test_a_stack_of_more_than_two_to_the_31_elements(name, n):
    count = 2**31 // n**2 + 3
    cp.get_default_memory_pool().free_all_blocks()
    if cp.cuda.runtime.memGetInfo()[0] < 14 * count * n**2:
        pytest.skip("the GPU has too little free memory")
    last, b = matrices(name, (5,), n, "float32"), normal((n,), "float32")
    a = cp.empty((count, n, n), np.float32)
    a[:-5], a[-5:] = cp.eye(n, dtype=np.float32), cp.asarray(last)
    x = gonogo.solve(a, b) if name == "solve" else getattr(gonogo, name)(a, overwrite=True).solve(b)
    assert_solves_all(last, x[-5:], b)
    assert np.array_equal(x[0], b)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((5, 2, 3), (3,), "square"),
        ((5, 3, 3), (5, 3), r"b\[\.\.\., None\]"),
        ((5, 3, 3), (4, 3, 1), r"\(5,\).*\(4,\).*broadcast"),
        ((3, 3), (), r"shape \(3,\)"),
    ],
)
def test_bad_shapes_are_named_before_the_gpu_is_needed(a, b, message):
    with pytest.raises(ValueError, match=message):
        gonogo.solve(np.ones(a), np.ones(b))
