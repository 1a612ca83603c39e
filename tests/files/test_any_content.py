"""Whatever way a file is saved, it gives its values. Whatever it holds, it gives a value or a clear error."""

import gzip
import io

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import gonogo
from gonogo.files.grids import read_problem

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=5)
SQUARES = st.integers(1, 5).map(lambda n: (n, n))
REALS = st.floats(allow_nan=False, allow_infinity=False)
MASKS = arrays(bool, SHAPES)
A = np.array([[4, 0, 1.5], [0, -3e-7, 0], [1.5, 0, 2]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def saved(write, *arguments, **options):
    write(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def saved_as_text(write, matrix):
    write(buffer := io.StringIO(), matrix)
    return buffer.getvalue().encode()


@st.composite
def encoded(draw, lines):
    """Text with any line ends, blank lines, encoding and compression."""
    end = draw(st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n"]))
    content = (end.join(lines) + draw(st.sampled_from(["", end]))).encode(
        draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    )
    return gzip.compress(content) if draw(st.booleans()) else content


@st.composite
def tables(draw, a, spell):
    styles = [(",", "."), (", ", "."), (";", "."), ("\t", "."), (" ", "."), ("   ", ".")]
    separator, mark = draw(st.sampled_from(styles + [(";", ","), ("\t", ",")] * (a.shape[1] > 1)))
    quote = draw(st.sampled_from(["", '"']))
    above = draw(st.lists(st.sampled_from(["Run of März, case B", "# 1 2 3", separator.join("uvwxy"[: a.shape[1]])])))
    rows = [separator.join(quote + spell(value).replace(".", mark) + quote for value in row) for row in a.tolist()]
    return draw(encoded(above + rows))


@given(arrays(float, SQUARES, elements=REALS), st.data())
def test_a_matrix_as_any_table(folder, a, data):
    (path := folder / "a.csv").write_bytes(data.draw(tables(a, "{:.17e}".format)))
    assert np.array_equal(gonogo.read_matrix(path), a)


@given(MASKS, st.sampled_from(["{:d}", "{}", "{:.1f}"]), st.data())
def test_a_mask_as_any_table(folder, mask, spelling, data):
    (path := folder / "mask.txt").write_bytes(data.draw(tables(mask, spelling.format)))
    assert np.array_equal(gonogo.read_mask(path), mask)


@given(
    arrays(complex, SQUARES, elements=st.complex_numbers(max_magnitude=1e300)),
    st.sampled_from([np.real, np.asarray, np.isreal]),
    st.sampled_from([np.asarray, lambda a: a + a.T, lambda a: a - a.T, lambda a: a + a.conj().T]),
    st.sampled_from([np.asarray, scipy.sparse.coo_array]),
    st.data(),
)
def test_any_matrix_market_file(folder, values, field, symmetry, layout, data):
    a = symmetry(1 * field(values))
    lines = saved(scipy.io.mmwrite, layout(a)).decode().splitlines()
    (path := folder / "a.mtx").write_bytes(data.draw(encoded(lines)))
    assert np.array_equal(gonogo.read_matrix(path), a)


@given(MASKS, st.sampled_from(["1", "L", "P", "RGB", "RGBA"]), st.sampled_from(["png", "bmp", "tiff", "gif"]))
def test_a_mask_as_any_picture(folder, mask, mode, kind):
    assume(mask.any())
    Image.fromarray(mask[::-1]).convert(mode).save(path := folder / "picture", kind)
    assert np.array_equal(gonogo.read_mask(path), mask)


def assert_a_value_or_a_clear_error(path):
    for read in (gonogo.read_matrix, gonogo.read_mask, lambda path: read_problem(path)["east"]):
        try:
            value = read(path)
        except ValueError as error:
            assert len(str(error).partition(path.name)[2].partition(": ")[2]) > 5  # the file, and then a cause
        else:
            assert isinstance(value, np.ndarray) and value.ndim == 2 and value.size


SAMPLES = {
    "a.csv": b"K;L;M\n" + saved(np.savetxt, A, "%g", ";"),
    "coordinate.mtx": saved(scipy.io.mmwrite, scipy.sparse.coo_array(A)),
    "array.mtx": saved(scipy.io.mmwrite, A),
    "a.mtx.gz": gzip.compress(saved(scipy.io.mmwrite, 1j * A), mtime=0),
    "a.npy": saved(np.save, A),
    "a.rua": saved_as_text(scipy.io.hb_write, scipy.sparse.csc_array(A)),
    "sparse.npz": saved(scipy.sparse.save_npz, scipy.sparse.csr_array(A)),
    "problem.npz": saved(np.savez_compressed, east=A, north=A, extra=A),
    **{f"mask.{kind}": saved(Image.fromarray(A > 0).convert("L").save, kind) for kind in ("png", "bmp", "gif", "tiff")},
}
WORDS = st.sampled_from([*'0129.,;-+eEj"#% \t\n\n_', "1e999", "nan", "TRUE", "array", "integer", "\ufeff", "\x1a"])


@pytest.mark.parametrize("name", SAMPLES)
@given(data=st.data())
def test_a_damaged_file(folder, name, data):
    content = bytearray(SAMPLES[name])
    for _ in range(data.draw(st.integers(1, 3))):
        place = data.draw(st.integers(0, len(content)))
        new = data.draw(st.binary(max_size=2) | WORDS.map(str.encode))
        content[place : place + data.draw(st.sampled_from([len(new), len(new), 0, len(content)]))] = new
    (path := folder / name).write_bytes(content)
    assert_a_value_or_a_clear_error(path)


@given(st.binary() | st.lists(WORDS, min_size=5).map(lambda words: "".join(words).encode()))
def test_any_bytes(folder, content):
    (path := folder / "anything").write_bytes(content)
    assert_a_value_or_a_clear_error(path)


@given(st.sampled_from(["csr", "csc", "coo", "bsr", "dia"]), st.data())
def test_a_sparse_matrix_with_any_indices(folder, form, data):
    """A zip file's checksums hide this damage from the test above."""
    parts = dict(np.load(io.BytesIO(saved(scipy.sparse.save_npz, scipy.sparse.coo_array(A).asformat(form)))))
    name = data.draw(st.sampled_from(sorted(parts.keys() - {"format"})))
    numbers = st.integers(-1, 6) | st.sampled_from([2**31 - 1, -(2**31), 2**40])
    parts[name] = data.draw(arrays(int, st.just(parts[name].shape) | array_shapes(min_side=0), elements=numbers))
    np.savez(path := folder / "indices.npz", **parts)
    assert_a_value_or_a_clear_error(path)
