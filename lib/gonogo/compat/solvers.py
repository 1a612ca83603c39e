"""`gonogo.report.solvers`: plots that the notebooks now draw themselves."""

from typing import Any

import pandas as pd
from matplotlib.ticker import LogLocator

from gonogo.compat import words
from gonogo.compat.figure import Plot, panels, share_bars, styled
from gonogo.report.markup import Html, absent
from gonogo.results.run import Run

_PATHS = {"inverse": ("#D55E00", "^"), "refined": ("#0072B2", "o"), "substitution": ("#009E73", "s")}


def exhibits(run: Run, kind: str, *columns: str) -> pd.DataFrame:
    """A row for each exhibit of this kind. The frame has `columns` even if it has no rows."""
    entries = [entry for name, entry in run.records["solvers"].exhibits.items() if name.startswith(f"{kind}/")]
    rows = [entry["data"] for entry in entries if entry["status"] == "ok"]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(columns), dtype=float)


@styled
def parts(run: Run, times: pd.DataFrame, subject: str) -> Plot | Html:
    """`times` has a row for each series and n, and a column of microseconds for each part of a call."""
    times = times.dropna()
    if times.empty:
        return absent()
    groups = times.groupby(level=0, sort=False)
    figure, axes = panels(groups.ngroups, 2, sharey=True)
    for ax, (series, own) in zip(axes, groups, strict=True):
        share_bars(ax, own.droplevel(0))
        ax.set_title(str(series))
    (series, n), last = times.index[-1], times.iloc[-1]
    title = f"At n = {n:.0f}, the largest part of {subject} {series} is “{last.idxmax()}”: "
    return Plot(figure, title + f"{last.max() / last.sum():.0%} of {words.duration(last.sum())}", run)


@styled
def accuracy(run: Run, exhibit: dict[str, Any] | None) -> Plot | Html:
    if not exhibit:
        return absent()
    rows = pd.DataFrame(exhibit["rows"])
    rows["allowed"] = 10 * rows.LAPACK.clip(lower=exhibit["eps"])
    rows["taken"] = [row[row.chosen] for _, row in rows.iterrows()]
    figure, axes = panels(2, 2, height=2.8, sharey=True)
    for ax, (kind, own) in zip(axes, rows.groupby("kind", sort=False), strict=True):
        for path, (colour, marker) in _PATHS.items():
            ax.loglog(own.condition, own[path], color=colour, marker=marker, markersize=3.5, label=path)
        ax.plot(own.condition, own.LAPACK, color="#999999", linestyle="--", label="LAPACK")
        ax.plot(own.condition, own.allowed, color="black", linestyle=":", label="allowed")
        ax.plot(own.condition, own.taken, "ko", markerfacecolor="none", markersize=9, label="the guard’s choice")
        ax.set(title={"lu": "LU"}.get(str(kind), "Cholesky"), xlabel="condition number")
        ax.xaxis.set_major_locator(LogLocator(numticks=6))
        ax.xaxis.set_major_formatter("{x:.0e}")
        ax.yaxis.set_major_formatter("{x:.0e}")
    axes[0].set_ylabel("backward error")
    title = f"On the {exhibit['device']}, the inverse alone errs by up to {rows.inverse.max():.0e}, "
    return Plot(figure, title + f"and the path that the guard takes by up to {rows.taken.max():.0e}", run)
