import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import gonogo

HEAD = "%%MatrixMarket matrix coordinate real general\n"
TEXT = HEAD + "% a comment\n2 2 3\n1 1 4.5\n2 1 -1e-3\n2 2 .25\n"


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("a", [[[1.5, 2], [0, 3]], [[1, 2], [2, 0]], [[2, 1j], [-1j, 3]], [[0, 1.5], [-1.5, 0]]])
def test_reads_what_scipy_writes(tmp_path, form, a):
    scipy.io.mmwrite(tmp_path / "a.mtx", form(np.array(a)))
    assert np.array_equal(gonogo.read_matrix(tmp_path / "a.mtx"), a)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT.encode()),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", " \n\n").encode(),
        TEXT.replace("1 ", "1\t").rstrip().encode(),
    ],
    ids=["gzip", "windows", "utf-16", "padded", "tabs"],
)
def test_as_people_save_it(tmp_path, content):
    (tmp_path / "a.mtx").write_bytes(content)
    assert gonogo.read_matrix(tmp_path / "a.mtx").tolist() == [[4.5, 0], [-1e-3, 0.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "banner|Line 1"),
        ("1,2\n3,4\n", "banner"),
        (TEXT.replace("4.5", "4,5"), "line 4 is '1 1 4,5'"),
        (TEXT.replace("e-3", "D-3"), "line 5"),
        (TEXT.replace("2 2 .25\n", ""), "Truncated"),
        (TEXT.replace("2 2 .25", "3 2 .25"), "Line 6"),
        (HEAD + "1000000 1000000 1\n1 1 1\n", "46340"),
        (HEAD + "9 9 99999999999\n1 1 1\n", "cut off"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "a.mtx").write_text(text)
    with pytest.raises(ValueError, match=f"a.mtx.*({message})"):
        gonogo.read_matrix(tmp_path / "a.mtx")
