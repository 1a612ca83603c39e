"""The names of the same cases in the benchmark suites of Eigen's GPU module and of hipCUB."""

from collections.abc import Mapping

_FACTOR = {"n": (64, 128, 256, 512, 1024, 2048, 4096)}
_SOLVE = {"n": (64, 256, 1024, 4096), "nrhs": (1, 16)}
_LINE = {"n": tuple(2**k for k in range(10, 23, 2))}
_BLOCK_KERNEL = (
    "device_memory<method:{method},operation:{operation},data_type:int,size:megabytes<int>({mib}),"
    "block_size:{block},items_per_thread:{items}>."
)

# For each workload: the parameters that Eigen runs, and its benchmark for each placement.
_EIGEN: dict[str, tuple[Mapping[str, tuple[int, ...]], dict[str, str]]] = {
    "cholesky_factor": (
        _FACTOR,
        {
            "cpu": "CpuLLT_Compute",
            "upload": "GpuLLT_Compute_Host",
            "resident": "GpuLLT_Compute_Device",
            "upload_inplace": "GpuLLT_Compute_DeviceMove",
        },
    ),
    "lu_factor": (
        _FACTOR,
        {"cpu": "CpuLU_Compute", "upload": "GpuLU_Compute_Host", "resident": "GpuLU_Compute_Device"},
    ),
    "cholesky_solve": (
        _SOLVE,
        {"host": "GpuLLT_Solve_Host", "download": "GpuLLT_Solve_Device", "resident": "GpuLLT_Solve_DeviceOnly"},
    ),
    "lu_solve": (_SOLVE, {"host": "GpuLU_Solve_Host", "download": "GpuLU_Solve_Device"}),
    "chain": (
        {"n": _SOLVE["n"], "length": (1, 2, 4, 8)},
        {
            "host": "Chain_HostRoundtrip",
            "download": "Chain_Device",
            "overlapped": "Chain_DeviceAsync",
            "resident": "Chain_DeviceNoDownload",
        },
    ),
    "pipeline": (
        {"n": (256, 1024, 4096), "length": (1, 4)},
        {"host": "FullPipeline_Host", "host_once": "FullPipeline_Device"},
    ),
    "fft": (_LINE, {"host": "GpuFFT_1D_C2C_Fwd"}),
    "ifft": (_LINE, {"host": "GpuFFT_1D_C2C_Inv"}),
    "rfft": (_LINE, {"host": "GpuFFT_1D_R2C_Fwd"}),
    "irfft": (_LINE, {"host": "GpuFFT_1D_C2R_Inv"}),
    "fft2": (_FACTOR, {"host": "GpuFFT_2D_C2C_Fwd"}),
    "fft2_roundtrip": (_FACTOR, {"host": "GpuFFT_2D_C2C_Roundtrip"}),
    "fft_cold": ({"n": _LINE["n"][:-1]}, {"host": "GpuFFT_1D_ColdStart"}),
}


def eigen(workload: str, params: Mapping[str, int | str]) -> dict[str, str]:
    """By placement. It is empty where Eigen does not run these parameters."""
    axes, names = _EIGEN.get(workload, ({}, {}))
    if params.keys() != axes.keys() or any(params[name] not in values for name, values in axes.items()):
        return {}
    return {placement: "/".join([f"BM_{name}", *map(str, params.values())]) for placement, name in names.items()}


def hipcub(workload: str, params: Mapping[str, int | str]) -> dict[str, str]:
    if params["mib"] != 128:
        return {}
    name = "device_memory_memcpy<data_type:int,size:megabytes<int>({mib})>." if workload == "memcpy" else _BLOCK_KERNEL
    return {"resident": name.format_map(params)}
