"""Past a limit a file is refused before anything of its size is allocated. Below it, memory follows the size."""

import gzip
import io
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import gonogo
from gonogo.files import reading
from gonogo.files.grids import read_problem

MIB = 2**20


def peak(call):
    """The most bytes held at once by Python and NumPy during the call."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_refused(read, path, message, most_bytes=4 * MIB):
    def refusal():
        with pytest.raises(ValueError, match=message):
            read(path)

    assert peak(refusal) < most_bytes


def npy_header(side):
    header = {"descr": "<f8", "fortran_order": False, "shape": (side, side)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue()


def npz_headers(side, names=("a",)):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(f"{name}.npy", npy_header(side))
    return buffer.getvalue()


def sparse_npz(side):
    scipy.sparse.save_npz(buffer := io.BytesIO(), scipy.sparse.coo_array((side, side)))
    return buffer.getvalue()


def market(side):
    return f"%%MatrixMarket matrix coordinate real general\n{side} {side} 1\n1 1 1\n".encode()


def table(side):
    """A small file whose first line and number of lines imply a side × side table."""
    return b"1," * side + b"\n" + b"1,1\n" * (side - 1)


def png(side):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT", b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize("make", [npy_header, npz_headers, sparse_npz, market, table])
@pytest.mark.parametrize(
    ("read", "side", "limit"),
    [(gonogo.read_matrix, 46341, 46340), (gonogo.read_mask, 11586, 134217728)],
)
def test_a_shape_just_past_the_limit(tmp_path, make, read, side, limit):
    (tmp_path / "big").write_bytes(make(side))
    assert_refused(read, tmp_path / "big", f"{side} × {side}.*{limit}")


@pytest.mark.parametrize("side", [11586, 10**6])
def test_a_picture_or_a_problem_past_the_limit(tmp_path, side):
    (tmp_path / "big.png").write_bytes(png(side))
    assert_refused(gonogo.read_mask, tmp_path / "big.png", "limit.*134217728", 16 * MIB)  # it loads plug-ins
    (tmp_path / "big.npz").write_bytes(npz_headers(side, ("east", "north", "extra")))
    assert_refused(read_problem, tmp_path / "big.npz", f"{side} × {side}.*limit")


def test_text_past_the_limit(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.write(b"1,2\n" * 2**15)
        file.truncate(reading.TEXT_BYTES + 1)
    assert_refused(gonogo.read_matrix, tmp_path / "big.csv", "limit.*1073741824")


def test_a_gzip_file_that_unpacks_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "GZIP_BYTES", 8 * MIB)
    (tmp_path / "big.gz").write_bytes(gzip.compress(b"1,2\n" * 4 * MIB))
    assert_refused(gonogo.read_matrix, tmp_path / "big.gz", f"gzip.*{8 * MIB}")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("LINES", "1\n" + "\n" * 100, "lines.*limit.*100"),
        ("LINE_LENGTH", "1\n" + "1" * 101, "line 2.*limit.*100"),
    ],
    ids=["lines", "length"],
)
def test_the_limits_on_lines(tmp_path, monkeypatch, name, text, message):
    monkeypatch.setattr(reading, name, 100)
    (tmp_path / "a.csv").write_text(text)
    assert_refused(gonogo.read_matrix, tmp_path / "a.csv", message)
    (tmp_path / "a.csv").write_text(text[:-1])
    assert gonogo.read_matrix(tmp_path / "a.csv")[0, 0] == 1


@pytest.mark.parametrize(("name", "write"), [("a.csv", np.savetxt), ("a.mtx", scipy.io.mmwrite), ("a.npy", np.save)])
def test_memory_follows_the_file(tmp_path, monkeypatch, name, write):
    monkeypatch.setattr("gonogo.files.market._CHUNK", 2**12)
    a = np.random.default_rng(0).random((200, 200))
    write(tmp_path / name, a)
    gonogo.read_matrix(tmp_path / name)  # imports
    assert peak(lambda: gonogo.read_matrix(tmp_path / name)) < 1.5 * (tmp_path / name).stat().st_size + 2 * a.nbytes
