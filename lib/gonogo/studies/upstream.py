"""The names of the same cases in the benchmark suite of Eigen's GPU module."""

from collections.abc import Collection, Mapping


def eigen(params: Mapping[str, int | str], benchmarks: Mapping[str, str], **axes: Collection[int]) -> dict[str, str]:
    """The names by placement. `axes` are the parameters that Eigen runs, and any others have no name."""
    if params.keys() != axes.keys() or any(params[name] not in values for name, values in axes.items()):
        return {}
    return {placement: "/".join([f"BM_{name}", *map(str, params.values())]) for placement, name in benchmarks.items()}
