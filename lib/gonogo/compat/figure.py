"""`gonogo.report.figure`, which is now `gonogo.report.drawing`."""

from typing import Any

import numpy as np
from matplotlib.ticker import NullLocator

from gonogo.compat import words
from gonogo.report import drawing
from gonogo.report.drawing import SMALL_WIDTH, Plot, panels, placement_style, styled

__all__ = ["SMALL_WIDTH", "Plot", "panels", "placement_style", "styled"]
__all__ += ["impl_style", "log_axes", "log_axis", "share_bars", "size_axis"]

# Okabe and Ito's colours for implementations, and Paul Tol's for placements. CPU rivals are grey or black.
_IMPLS = {"gonogo": "#0072B2", "cupy": "#E69F00", "vendor": "#009E73", "torch": "#CC79A7", "stepwise": "#D55E00"}
_IMPL_MARKERS = dict(zip(_IMPLS, "os^vD", strict=True)) | {"blas": "x", "superlu": "1", "pyamg": "+"}
_IMPL_MARKERS |= {"numba_split": "x", "scipy_inplace": "x", "inverse": "+"}


def impl_style(impl: str) -> dict[str, Any]:
    colour = _IMPLS.get(impl, "#999999" if impl.endswith("_serial") else "#000000")
    return {
        "label": impl if impl in _IMPLS else f"{impl} (CPU)",
        "color": colour,
        "linestyle": "-" if impl in _IMPLS else "--",
        "linewidth": 2 if impl == "gonogo" else 1.1,
        "marker": _IMPL_MARKERS.get(impl.removesuffix("_serial"), "."),
        "markersize": 3.5 if impl in _IMPLS else 5.5,
        "zorder": 3 if impl == "gonogo" else 2,
    }


def size_axis(ax: Any, sizes: Any, axis: str) -> None:
    ticks = sorted({int(size) for size in sizes})
    ticks = ticks[:: -(-len(ticks) // 4)]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [words.size_name(size, axis) for size in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel({"kib": "array size", "nx": "grid width nx (cells)"}.get(axis, f"size {axis}"))


def log_axis(ax: Any, unit: str = "") -> None:
    drawing.log_axis(ax, ax.get_ylabel(), unit)


def log_axes(axes: list[Any], label: str, unit: str = "") -> None:
    drawing.log_axis(axes, label, unit)


def share_bars(ax: Any, times: Any) -> None:
    """A bar for each size n in the frame's index, split by its columns of microseconds."""
    totals = times.sum(axis=1)
    names = [f"{words.size_name(int(n), 'n')}\n{words.duration(total)}" for n, total in totals.items()]
    bottom = np.zeros(len(times))
    for part, colour in zip(times, ("#882255", "#332288", "#88CCEE", "#DDCC77"), strict=False):
        shares = (100 * times[part] / totals).to_numpy()
        ax.bar(names, shares, bottom=bottom, color=colour, edgecolor="white", label=part)
        bottom += shares
    ax.tick_params(axis="x", labelsize=7.5 if len(ax.figure.axes) > 1 else None)
    ax.set_xlabel("size n, and the whole time")
    if ax.get_subplotspec().is_first_col():
        ax.set_ylabel("share of the time (%)")
