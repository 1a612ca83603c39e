"""Missing and old drivers and GPUs, each as a small shared library."""

import os
import shutil
import subprocess
import sys

import pytest

from gonogo.results.folders import PROJECT
from tests.facts import stating

DRIVER = "int cuDriverGetVersion(int *version) { *version = %d; return 0; }"
WITHOUT_CUPY = "import sys; sys.modules['cupy'] = None; from gonogo.gpu.device import why_no_gpu; print(why_no_gpu())"


@pytest.mark.skipif(not shutil.which("cc"), reason="a stand-in for the driver needs a C compiler")
@pytest.mark.parametrize(
    ("version", "facts"),
    [
        (0, ["no", "GPU", "driver"]),
        (11040, ["driver", "CUDA 11.4"]),
        (12040, ["pip install 'cupy-cuda12x[ctk]"]),
        (13000, ["pip install 'cupy-cuda13x[ctk]"]),
    ],
)
def test_no_gpu_an_old_driver_and_no_cupy_are_told_apart(version, facts, tmp_path, monkeypatch):
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=DRIVER % version, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    assert stating(subprocess.check_output([sys.executable, "-c", WITHOUT_CUPY], text=True), *facts)


NVML = """
static const int capabilities[] = {%s};
int nvmlInit_v2(void) { return %d; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = sizeof capabilities / sizeof(int); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, const int **handle) {
  *handle = capabilities + index;
  return **handle ? 0 : 4;  /* no permission */
}
int nvmlDeviceGetCudaComputeCapability(const int *handle, int *major, int *minor) {
  *major = *handle / 10, *minor = *handle %% 10;
  return 0;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="a stand-in for the driver needs a C compiler")
@pytest.mark.parametrize(
    ("capabilities", "status", "cuda"),
    [("70", 0, 12), ("61", 0, 12), ("75", 0, 13), ("90, 61", 0, 12), ("0, 90", 0, 13), ("0, 70", 0, 12), ("70", 9, 13)],
)
def test_a_gpu_that_cuda_13_cannot_compile_for_gets_cuda_12(capabilities, status, cuda, tmp_path, monkeypatch):
    for name, source in {"libcuda.so.1": DRIVER % 13000, "libnvidia-ml.so.1": NVML % (capabilities, status)}.items():
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name], input=source, text=True, check=True
        )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    as_make_does = [sys.executable, "-S", PROJECT / "lib/gonogo/gpu/driver.py"]
    assert subprocess.check_output(as_make_does, text=True) == f"cuda{cuda}\n"
    assert f"cupy-cuda{cuda}x" in subprocess.check_output([sys.executable, "-c", WITHOUT_CUPY], text=True)
