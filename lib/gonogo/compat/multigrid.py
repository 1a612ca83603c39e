"""`gonogo.report.multigrid`: plots that the notebooks now draw themselves."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd

from gonogo.compat import words
from gonogo.compat.figure import Plot, impl_style, log_axes, log_axis, panels, size_axis, styled
from gonogo.report.markup import Html, absent
from gonogo.results.run import Run

_PARTS = ("#332288", "#88CCEE", "#CC6677", "#bbbbbb")


@styled
def solution(run: Run, exhibit: dict[str, Any] | None) -> Plot | Html:
    if not exhibit:
        return absent()
    x = np.array(exhibit["shades"], float) * exhibit["unit"]
    nx, ny = exhibit["nx"], exhibit["ny"]
    wide = nx > 2 * ny
    figure, (domain, field) = panels(2, 1 if wide else 2, height=max(8.5 * ny / nx, 0.5) + 0.5 if wide else 3.6)
    look = {
        "origin": "lower",
        "extent": (0, nx, 0, ny),
        "interpolation": "none",
        "aspect": "auto" if nx > 20 * ny or ny > 8 * nx else "equal",
    }
    domain.imshow(np.isnan(x), cmap=mpl.colors.ListedColormap(["#e4f1f9", "#333333"]), vmin=0, vmax=1, **look)
    image = field.imshow(x, cmap=mpl.colormaps["viridis"].with_extremes(bad="#333333"), **look)
    figure.colorbar(image, ax=field, label="x", pad=0.01, aspect=8 if wide else 20)
    for ax, name in ((domain, "the domain: fluid is light, solid dark"), (field, "the first member’s solution")):
        ax.set(title=name, xlabel="column i", ylabel="row j")
        ax.grid(False)
    title = f"{exhibit['active']:,} of {nx} × {ny} cells are active"
    return Plot(figure, title + (f", with sealed regions: {exhibit['sealed']}" if exhibit["sealed"] else ""), run)


@styled
def convergence(run: Run, exhibit: dict[str, Any] | None) -> Plot | Html:
    if not exhibit:
        return absent()
    figure, (ax,) = panels(1, 1, height=2.2)
    ax.axhline(exhibit["rtol"], color="black", linestyle=":", linewidth=1, label="rtol")
    for device, points in exhibit["convergence"].items():
        style = impl_style("gonogo" if device == "gpu" else "numba") | {"zorder": 3 if device == "cpu" else 2}
        ax.plot(*np.transpose(points), **style)
    ax.set(xlabel="iterations", ylabel="true relative residual")
    ax.xaxis.set_major_locator(mpl.ticker.MaxNLocator(integer=True))
    log_axis(ax)
    said = [f"{points[-1][0]} iterations on the {device.upper()}" for device, points in exhibit["convergence"].items()]
    return Plot(figure, f"The residual reaches {exhibit['rtol']:g} in {' and '.join(said)}", run)


@styled
def members(run: Run, times: pd.DataFrame) -> Plot | Html:
    """`times` has a row for each nx and batch, and a column of microseconds a member for each way to run."""
    times = times.dropna(how="all", axis=1)
    if times.empty:
        return absent()
    grids = times.index.unique("nx")
    figure, axes = panels(len(grids), 4, height=2.5, sharey=True)
    looks = {
        "CPU": impl_style("numba"),
        "host": impl_style("gonogo") | {"linestyle": ":"},
        "resident": impl_style("gonogo"),
    }
    for ax, nx in zip(axes, grids, strict=True):
        for name, line in times.loc[nx].items():
            ax.plot(line.index, line, **looks[name] | {"label": "fastest CPU" if name == "CPU" else f"gonogo, {name}"})
        size_axis(ax, times.index.unique("batch"), "batch")
        ax.set(title=f"nx = {nx:.0f}", xlabel="batch")
    log_axes(axes, "time a member (µs)")
    line = times.loc[grids[0]].iloc[:, -1].dropna()
    said = [f"{words.duration(line[batch])} at batch {batch:.0f}" for batch in line.index[[0, -1]].unique()]
    return Plot(figure, f"At nx = {grids[0]:.0f} a member’s cycle ({line.name}) takes {' and '.join(said)}", run)


@styled
def parts(run: Run, times: pd.DataFrame) -> Plot | Html:
    """`times` has a row for each nx and implementation, and a column of microseconds for each part of a cycle."""
    if times.empty:
        return absent()
    figure, (ax,) = panels(1, 1, height=0.5 * len(times) + 0.3)
    totals = times.sum(axis=1)
    names = [f"{impl}, nx = {nx}: {words.duration(total)}" for (nx, impl), total in totals.items()]
    left = np.zeros(len(times))
    for (part, own), colour in zip(times.items(), _PARTS, strict=True):
        shares = (100 * own / totals).to_numpy()
        bars = ax.barh(names, shares, left=left, color=colour, edgecolor="white", label=part)
        labels = [words.duration(us) if share > 9 else "" for us, share in zip(own, shares, strict=True)]
        ax.bar_label(bars, labels, label_type="center", color="white" if colour == _PARTS[0] else "black")
        left += shares
    ax.set(xlabel="share of one resident cycle (%)", xlim=(0, 100), ylim=(len(times) - 0.5, -0.5))
    nx = times.index[0][0]
    said = [
        f"{impl} spends most on “{own.idxmax()}” ({words.duration(own.max())})"
        for impl, own in times.loc[nx].iterrows()
    ]
    return Plot(figure, f"At nx = {nx}, {' and '.join(said)}", run)
