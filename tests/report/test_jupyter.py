"""The kernel in which notebooks become pages."""

import nbformat
import pytest

from gonogo.report.jupyter import execute, kernel
from gonogo.report.links import NOTEBOOKS


@pytest.mark.slow
def test_a_long_tmpdir_does_not_stop_the_kernel(tmp_path, monkeypatch):
    (long := tmp_path / ("t" * 90)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(long))
    notebook = nbformat.read(NOTEBOOKS / "summary.ipynb", 4)
    notebook.cells = [nbformat.v4.new_code_cell("6 * 7")]
    nbformat.write(notebook, tmp_path / "toy.ipynb")
    with kernel() as manager:
        assert execute(manager, tmp_path / "toy.ipynb", {}).cells[0].outputs[0].data["text/plain"] == "42"
