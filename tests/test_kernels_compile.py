"""Every kernel compiles for three generations of GPU. NVRTC needs no GPU for that."""

import pkgutil
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import gonogo
from gonogo.gpu.kernels import OPTIONS, Kernels

ARCHITECTURES = ("sm_80", "sm_90", "sm_120")
MODULES = [m.name for m in pkgutil.walk_packages(gonogo.__path__, "gonogo.") if m.name != "gonogo.__main__"]
FILES = {k.path: k for name in MODULES for k in vars(import_module(name)).values() if isinstance(k, Kernels)}


def compile_for(kernels, architecture):
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    cccl = Path(find_spec("cupy").origin).parent / "_core/include/cupy/_cccl"
    folders = [cccl / "cub", cccl / "thrust", cccl / "libcudacxx", find_nvidia_header_directory("cudart")]
    options = [*OPTIONS, f"--gpu-architecture={architecture}", *(f"-I{folder}" for folder in folders)]
    _, program = nvrtc.nvrtcCreateProgram(kernels.source.encode(), kernels.path.name.encode(), 0, [], [])
    for name in kernels.names:
        nvrtc.nvrtcAddNameExpression(program, name.encode())
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, f"{architecture}: {log.decode()}"
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    for name in kernels.names:
        assert nvrtc.nvrtcGetLoweredName(program, name.encode())[1] in cubin


def test_every_kernel_file_is_covered():
    assert set(FILES) == set(Path(gonogo.__file__).parent.rglob("*.cu"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_compiles(path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda architecture: compile_for(FILES[path], architecture), ARCHITECTURES))
