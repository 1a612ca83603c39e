"""The plots that belong to one study each."""

from typing import Any

import numpy as np
import pandas as pd

from gonogo.report import words
from gonogo.report.figure import Plot, impl_style, log_axis, panels, size_axis, styled
from gonogo.report.tables import Html, absent
from gonogo.results.run import Run

_PHASES = {"upload": "#882255", "transform": "#332288", "download": "#117733"}
_LINKS = {
    "upload": ("upload, pinned", "#882255", "-"),
    "upload_pageable": ("upload, ordinary", "#882255", "--"),
    "download": ("download, pinned", "#117733", "-"),
    "download_pageable": ("download, ordinary", "#117733", "--"),
    "download_fresh": ("download, new array", "#117733", ":"),
}


@styled
def link(run: Run, times: pd.DataFrame) -> Plot | Html:
    """`times` has a row a size in bytes, and a column of microseconds for each kind of copy."""
    if times.empty:
        return absent()
    figure, (by_time, by_rate) = panels(2, 2, height=2.8)
    rates = times.rdiv(times.index.to_series(), axis=0) / 1e3
    for ax, values, name in ((by_time, times, "time (µs)"), (by_rate, rates, "rate (GB/s)")):
        for column, (label, colour, dashes) in _LINKS.items():
            ax.plot(values.index / 1024, values[column], label=label, color=colour, linestyle=dashes, marker=".")
        size_axis(ax, values.index // 1024, "kib")
        log_axis(ax)
        ax.set_ylabel(name)
    top = rates.iloc[-1]
    title = f"At {words.amount(times.index[-1])}, a download runs at {words.digits(top.download)} GB/s into pinned "
    return Plot(figure, title + f"memory and at {words.digits(top.download_fresh)} GB/s into a new array", run)


@styled
def timeline(run: Run, exhibit: dict[str, Any] | None) -> Plot | Html:
    if not exhibit:
        return absent()
    figure, (ax,) = panels(1, 1, height=1.5)
    idle = {}
    for row, (placement, trace) in enumerate(exhibit["placements"].items()):
        spans = [(start, end - start) for start, end in trace["steps_us"]]
        idle[placement] = trace["total_us"] - sum(length for _, length in spans)
        ax.broken_barh([(0, trace["total_us"])], (row - 0.3, 0.6), color="#dddddd", label="copying or idle")
        ax.broken_barh(
            spans, (row - 0.3, 0.6), color=impl_style("gonogo")["color"], edgecolor="white", label="in a solve"
        )
    ax.set_yticks([0, 1], ["round trip\nafter each solve", "one upload,\none download"])
    ax.set(xlabel="time from the first upload (µs)", ylim=(1.5, -0.5))
    title = f"In {exhibit['length']} solves at n = {exhibit['n']}, the gaps add up to {words.duration(idle['host'])} "
    return Plot(figure, title + f"with round trips and {words.duration(idle['host_once'])} without", run)


@styled
def phases(run: Run, times: pd.DataFrame) -> Plot | Html:
    """`times` has a row a length, and the columns upload, transform and download."""
    if times.empty:
        return absent()
    figure, (ax,) = panels(1, 1)
    shares = 100 * times.div(times.sum(axis=1), axis=0)
    names = [f"{words.size_name(int(n), 'n')}\n{words.duration(total)}" for n, total in times.sum(axis=1).items()]
    bottom = np.zeros(len(times))
    for phase, colour in _PHASES.items():
        ax.bar(names, shares[phase], bottom=bottom, color=colour, edgecolor="white", label=phase)
        bottom += shares[phase].to_numpy()
    ax.set(xlabel="length n, and the sum of the three", ylabel="share of the time (%)")
    where = words.size_phrase(int(times.index[-1]), "n")
    return Plot(
        figure,
        f"At {where} the transform is {words.digits(shares['transform'].iloc[-1])}% of a call from the host",
        run,
    )


@styled
def methods(run: Run, kernels: pd.DataFrame) -> Plot | Html:
    """`kernels` has a row a block kernel, with its `share` of memcpy's rate."""
    kernels = kernels.dropna(subset="share")
    if kernels.empty:
        return absent()
    figure, axes = panels(kernels.operation.nunique(), 3, sharey=True)
    order = sorted(kernels.method.unique())
    for ax, (operation, own) in zip(axes, kernels.groupby("operation", sort=False), strict=True):
        grid = 100 * own.pivot(index="method", columns="items", values="share").reindex(order)
        ax.pcolormesh(grid.to_numpy(), cmap="cividis", vmin=0, vmax=100, edgecolor="white")
        for (row, column), value in np.ndenumerate(grid.to_numpy()):
            text = "" if np.isnan(value) else f"{value:.0f}%" if value >= 10 else f"{value:.1f}%"
            weight = "bold" if value == grid.max(axis=None) else "normal"
            ax.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", color="k" if value > 55 else "w", weight=weight
            )
        ax.set_xticks(np.arange(grid.shape[1]) + 0.5, grid.columns.astype(int))
        ax.set_yticks(np.arange(len(grid)) + 0.5, grid.index)
        ax.set(title=operation, xlabel="items a thread", ylim=(len(grid), 0))
        ax.grid(False)
    first = kernels[kernels.operation == kernels.operation.iloc[0]]
    title = f"For {first.operation.iloc[0]}, the choice of method and items spans {first.share.min():.0%} "
    return Plot(figure, title + f"to {first.share.max():.0%} of memcpy’s rate", run)
