"""`gonogo.report.memory`: plots that the notebooks now draw themselves."""

from typing import Any

import numpy as np
import pandas as pd

from gonogo.compat import words
from gonogo.compat.figure import Plot, impl_style, log_axis, panels, placement_style, size_axis, styled
from gonogo.report.markup import Html, absent, say
from gonogo.results.run import Run

COLLISIONS = {
    "no_operation": ("no atomics", "#999999", "o"),
    "atomics_no_collision": ("no collision", "#117733", "s"),
    "atomics_inter_warp_collision": ("between warps", "#DDAA33", "^"),
    "atomics_inter_block_collision": ("between blocks", "#882255", "D"),
}


def latest_array(timings: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of the block kernels and of memcpy. Of several sizes, types or blocks in one folder, the last."""
    rows = timings[timings.workload != "scale"]
    layouts = [(row.dtype, *row.params.partition(" method=")[0].split()) for row in rows.itertuples()]
    rows = rows.loc[[layout == layouts[-1][: len(layout)] for layout in layouts]]
    return rows[rows.workload == "block_kernel"], rows[rows.workload == "memcpy"]


@styled
def levels(run: Run, exhibit: dict[str, Any] | None, scale: pd.DataFrame) -> Plot | Html:
    """The rate against size, with the launch taken out and with it left in. `scale` has that workload's rows."""
    if not exhibit:
        return absent()
    header = run.records["memory"].header
    ceiling, edge_kib = header["ceilings"]["gpu_memory_gbs"], header["machine"]["l2_bytes"] / 2 / 1024
    rates = pd.Series(exhibit["gbs"], 1024 * np.array(exhibit["mib"]))
    calls = scale.query("impl == 'gonogo' and placement == 'resident'").drop_duplicates("kib", keep="last")
    calls = calls.sort_values("kib")

    figure, (ax,) = panels(1, 1, height=3)
    ax.plot(rates.index, rates, **impl_style("gonogo") | {"label": "many passes a launch"})
    by_call = placement_style("resident") | {"label": "one call of scale", "linestyle": "--", "linewidth": 1.1}
    ax.plot(calls.kib, calls.bytes / calls.median_us / 1e3, **by_call)
    ax.axhline(ceiling, color="black", linestyle=":", linewidth=1, label="memory’s ceiling")
    size_axis(ax, [*calls.kib, *rates.index], "kib")
    left, right = ax.get_xlim()
    ax.axvspan(left, edge_kib, color="#DDAA33", alpha=0.15, linewidth=0, label="both arrays fit in L2")
    ticks = [4**k for k in range(16) if left <= 4**k <= right]
    ax.set_xticks(ticks, [words.size_name(kib, "kib") for kib in ticks])
    ax.set(xlim=(left, right), ylim=(0, None), ylabel="read plus write (GB/s)")

    said = f"memory {words.digits(rates.iloc[-1])} GB/s at {words.size_name(rates.index[-1], 'kib')}"
    if (cached := rates[rates.index <= edge_kib]).empty:
        return Plot(figure, f"No size measured fits in the L2 cache, and {said}", run)
    title = f"The L2 cache moves up to {words.digits(cached.max())} GB/s, at "
    return Plot(figure, title + f"{words.size_name(int(cached.idxmax()), 'kib')}, and {said}", run)


@styled
def methods(run: Run, kernels: pd.DataFrame) -> Plot | Html:
    """It draws each kernel's `share` of memcpy's rate."""
    if kernels.empty:
        return absent()
    if kernels.share.isna().all():
        return say("There are no shares to draw, because memcpy was not measured: add |memcpy to the filter.")
    kernels = kernels.dropna(subset="share")
    figure, axes = panels(kernels.operation.nunique(), 3, sharey=True)
    for panel, (operation, rows) in zip(axes, kernels.groupby("operation", sort=False), strict=True):
        grid = 100 * rows.pivot(index="method", columns="items", values="share").reindex(sorted(set(kernels.method)))
        panel.pcolormesh(grid.to_numpy(), cmap="cividis", vmin=0, vmax=100, edgecolor="white")
        for (row, column), value in np.ndenumerate(grid.to_numpy()):
            label = "" if np.isnan(value) else f"{value:.0f}%" if value >= 10 else f"{value:.1f}%"
            font = {"color": "k" if value > 55 else "w", "weight": "bold" if value == grid.max(axis=None) else "normal"}
            panel.text(column + 0.5, row + 0.5, label, ha="center", va="center", **font)
        panel.set_xticks(np.arange(grid.shape[1]) + 0.5, grid.columns.astype(int))
        panel.set_yticks(np.arange(len(grid)) + 0.5, grid.index)
        panel.set(title=operation, xlabel="items per thread", ylim=(len(grid), 0))
        panel.grid(False)
    first = kernels[kernels.operation == kernels.operation.iloc[0]]
    span = f"{first.share.min():.0%} to {first.share.max():.0%} of memcpy’s rate"
    return Plot(figure, f"For {first.operation.iloc[0]}, the choice of method and items spans {span}", run)


@styled
def collisions(run: Run, kernels: pd.DataFrame) -> Plot | Html:
    """The best method's time against items, for each kind of collision and with no atomics."""
    times = kernels[kernels.operation.isin(COLLISIONS)].groupby(["operation", "items"]).median_us.min()
    best = times.groupby("operation").min()
    if len(best) < 2:
        return absent()
    figure, (ax,) = panels(1, 1, height=2.6)
    for operation, (label, colour, marker) in COLLISIONS.items():
        if operation in best:
            ax.plot(times[operation].index, times[operation], label=label, color=colour, marker=marker, markersize=4)
    size_axis(ax, kernels["items"], "items")
    log_axis(ax)
    ax.set(xlabel="items a thread", ylabel="time of the best method (µs)")
    slow, fast = best.idxmax(), best.idxmin()
    title = f"At best, {slow} takes {words.duration(best[slow])}, {words.digits(best[slow] / best[fast])} times "
    return Plot(figure, title + f"as long as {fast}", run)
