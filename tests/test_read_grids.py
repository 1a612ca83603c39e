import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gonogo
from gonogo.files.grids import read_problem

MASK = np.array([[1, 1, 0, 1], [0, 1, 1, 1], [1, 0, 0, 0]], bool)
PICTURE = MASK[::-1]
CSV = "1,1,0,1\n0,1,1,1\n1,0,0,0\n"


def grey(light=200, dark=60, dtype=np.uint8):
    return Image.fromarray(np.where(PICTURE, light, dark).astype(dtype))


def on_nothing():
    """Black ink on transparent black, as drawing programs save it."""
    return Image.merge("RGBA", [grey(0, 0)] * 3 + [grey(0, 255)])


IMAGES = {
    "1-bit.png": lambda: Image.fromarray(PICTURE),
    "grey.png": grey,
    "16-bit.png": lambda: grey(60000, 9000, np.uint16),
    "palette.gif": lambda: grey().convert("RGB").quantize(2),
    "rgb.bmp": lambda: grey().convert("RGB"),
    "transparent.png": on_nothing,
    "transparent palette.png": lambda: on_nothing().quantize(2),
    "plain.pgm": grey,
}


@pytest.mark.parametrize("name", IMAGES)
def test_images(tmp_path, name):
    IMAGES[name]().save(tmp_path / name)
    assert np.array_equal(gonogo.read_mask(tmp_path / name), MASK)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace(",", ", "),
        CSV.replace(",", "\t"),
        CSV.replace(",", "  "),
        CSV.replace(",", ";").replace("1", "0,5").replace("\n", ";\n"),
        CSV.replace(",", " ").replace("1", "0,5"),
        "\ufeff" + CSV.replace("\n", "\r\n\r\n"),
        "Channel mask, run 3\n\na,b,c,d\n" + CSV + ",,,\n",
        "# made by savetxt\n" + CSV.replace("1", "1.0e+00"),
        CSV.replace("1", "TRUE").replace("0", "FALSE"),
        CSV.replace("1", '"-2"'),
    ],
)
def test_tables(tmp_path, text):
    (tmp_path / "mask.csv").write_bytes(text.encode())
    assert np.array_equal(gonogo.read_mask(tmp_path / "mask.csv"), MASK)


def test_npy(tmp_path):
    np.save(tmp_path / "mask.npy", np.asfortranarray(MASK * 0.25))
    assert np.array_equal(gonogo.read_mask(tmp_path / "mask.npy"), MASK)
    for bad, message in (
        (np.array([[None]]), "objects"),
        (np.ones(3), "2D"),
        (np.array([[1, np.nan]]), r"NaN at \[0, 1\]"),
    ):
        np.save(tmp_path / "mask.npy", bad)
        with pytest.raises(ValueError, match=message):
            gonogo.read_mask(tmp_path / "mask.npy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of numbers"),
        (CSV + "1,1\n", "line 4 has 2 numbers, but line 1 has 4"),
        (CSV.replace("0,1,1", "0,,1"), "line 2, column 2"),
        (CSV.replace("1,1,0", "1,l,0"), "line 1, column 2 is 'l'"),
        ("#DIV/0!" + CSV[1:], "line 1, column 1 is '#DIV/0!'"),
        ("0,1,2,3\n" + CSV, "remove the numbering"),
        ("1101\n0111\n1000\n", "separat"),
        ("\0\1\2", "not an image"),
    ],
)
def test_a_bad_table_is_named(tmp_path, text, message):
    (tmp_path / "mask.csv").write_text(text)
    with pytest.raises(ValueError, match=f"mask.csv.*{message}"):
        gonogo.read_mask(tmp_path / "mask.csv")


@pytest.mark.parametrize("name", ["mask.png", "mask.npy", "problem.npz"])
@given(data=st.data())
def test_a_damaged_file_gives_a_value_or_a_clear_error(tmp_path_factory, name, data):
    path = tmp_path_factory.mktemp("damaged") / name
    writers = {".png": grey().save, ".npy": lambda to: np.save(to, MASK)}
    writers.get(path.suffix, lambda to: np.savez_compressed(to, east=MASK, north=MASK, extra=MASK))(path)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content[: data.draw(st.none() | st.integers(0, len(content)))])
    try:
        value = read_problem(path)["east"] if path.suffix == ".npz" else gonogo.read_mask(path)
    except ValueError as error:
        assert name in str(error)
    else:
        assert value.ndim == 2
