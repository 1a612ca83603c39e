"""MATLAB's .mat files, SuiteSparse's among them."""

import pickle
import subprocess
import sys
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse

from gonogo.files.arrays import check_indices
from gonogo.files.reading import Limit

MAGIC = b"MATLAB "
_NOT_NUMBERS = ("char", "cell", "struct", "object", "function", "opaque")
_LOAD = """import pickle, sys, scipy.io
pickle.dump(scipy.io.loadmat(sys.stdin.buffer, variable_names=sys.argv[1:])[sys.argv[1]], sys.stdout.buffer)"""


def read_matlab(file: IO[bytes], limit: Limit) -> np.ndarray | scipy.sparse.sparray:
    """The file's one matrix, or the field A of SuiteSparse's structure `Problem`."""
    try:
        variables = scipy.io.whosmat(file)
        numeric = {name: shape for name, shape, kind in variables if kind not in _NOT_NUMBERS}
        matrices = [name for name, shape in numeric.items() if min(shape) > 1] or list(numeric)
        matrix: Any = None
        if ("Problem", (1, 1), "struct") in variables:
            problem = _load(file, "Problem")
            matrix = problem["A"].item() if "A" in (problem.dtype.names or ()) else None
        elif len(matrices) == 1:
            limit.check(numeric[matrices[0]])
            matrix = _load(file, matrices[0])
    except NotImplementedError:
        raise ValueError("it is in MATLAB's format 7.3, which SciPy cannot read: save it with -v7") from None
    except (OSError, scipy.io.matlab.MatReadError) as error:
        raise ValueError(f"it starts as a MATLAB file, but is cut off or damaged ({error})") from None
    if not hasattr(matrix, "dtype") or matrix.dtype.kind not in "biufc":
        listing = ", ".join(f"{name} {shape}" for name, shape, _ in variables[:10]) or "nothing"
        raise ValueError(f"it holds {listing}, and must hold exactly one matrix")
    limit.check(matrix.shape)
    check_indices(matrix)
    return matrix


def _load(file: IO[bytes], name: str) -> Any:
    """In a child process, since a damaged file can crash SciPy's reader."""
    child = subprocess.run([sys.executable, "-P", "-c", _LOAD, name], stdin=file, capture_output=True, check=False)
    if child.returncode:
        raise OSError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "SciPy’s reader crashed")
    return pickle.loads(child.stdout)
