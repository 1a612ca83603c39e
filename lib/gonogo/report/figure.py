"""A figure as a page shows it, and the look that all plots share."""

import base64
import io
from html import escape
from textwrap import fill
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from gonogo.report import words
from gonogo.results.run import Run

_WIDTH = 9.6
SMALL_WIDTH = 4.2  # inches, for a plot that a phone shows whole
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "gonogo",  # the same samples then give the same file
}
styled = mpl.rc_context(_STYLE)

# Okabe and Ito's colours for implementations, and Paul Tol's for placements. CPU rivals are grey or black.
_IMPLS = {"gonogo": "#0072B2", "cupy": "#E69F00", "vendor": "#009E73", "torch": "#CC79A7", "stepwise": "#D55E00"}
_IMPL_MARKERS = dict(zip(_IMPLS, "os^vD", strict=True)) | {"blas": "x", "superlu": "1", "pyamg": "+"}
_IMPL_MARKERS |= {"numba_split": "x", "scipy_inplace": "x", "inverse": "+"}
_PLACEMENTS = {
    "host": ("#CC6677", "o"),
    "host_once": ("#AA4499", "s"),
    "upload": ("#882255", "s"),
    "upload_inplace": ("#999933", "x"),
    "pinned": ("#44AA99", "^"),
    "download": ("#117733", "v"),
    "overlapped": ("#88CCEE", "^"),
    "resident": ("#332288", "D"),
}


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


def placement_style(placement: str) -> dict[str, Any]:
    colour, marker = _PLACEMENTS[placement]
    return {"label": placement, "color": colour, "marker": marker, "markersize": 3.5}


def panels(count: int, columns: int, height: float = 2.3, **shared: Any) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(_WIDTH, rows * height + 1), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def size_axis(ax: Any, sizes: Any, axis: str) -> None:
    ticks = sorted({int(size) for size in sizes})
    ticks = ticks[:: -(-len(ticks) // 4)]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [words.size_name(size, axis) for size in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel({"kib": "array size", "nx": "grid width nx (cells)"}.get(axis, f"size {axis}"))


def log_axis(ax: Any, unit: str = "") -> None:
    """Call it once the data is drawn: a narrow range gets ticks between the powers of ten."""
    ax.set_yscale("log")
    decades = np.log10(ax.get_ylim()[1] / ax.get_ylim()[0])
    ax.yaxis.set_major_locator(LogLocator(subs=(1,) if decades > 2 else (1, 2, 5) if decades > 0.7 else range(1, 10)))
    ax.yaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: words.digits(value) + unit))


def log_axes(axes: list[Any], label: str, unit: str = "") -> None:
    """`log_axis` for a grid of panels, with the label at the start of each row."""
    for ax in axes:
        log_axis(ax, unit)
        if ax.get_subplotspec().is_first_col():
            ax.set_ylabel(label)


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


class Plot:
    """A finished figure. Its title states its point, and is also its alt text. `source` joins the run's label."""

    def __init__(self, figure: Figure, title: str, run: Run, source: str = "") -> None:
        self.figure, self.title = figure, title
        self._wide = figure.get_figwidth() > SMALL_WIDTH
        entries = {name: line for ax in figure.axes for line, name in zip(*ax.get_legend_handles_labels(), strict=True)}
        if not self._wide:  # the sentence above a small plot is its title
            figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=3, columnspacing=1)
        else:
            if entries:
                figure.legend(entries.values(), entries.keys(), loc="outside right center")
            figure.suptitle(fill(title, 105), x=0.01, ha="left", fontsize=11, fontweight="bold")
        labels = dict.fromkeys(words.label(record.header) for record in run.records.values())
        footer = "\n".join(fill(label, round(16 * figure.get_figwidth())) for label in (*labels, source) if label)
        figure.supxlabel(footer, x=0.01, ha="left", fontsize=7.5, color="#666666")

    @styled
    def image(self, kind: str) -> bytes:
        """The file's content, as "svg" or "png"."""
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
        return buffer.getvalue()

    def html(self) -> str:
        source = "data:image/svg+xml;base64," + base64.b64encode(self.image("svg")).decode()
        image = f'<img alt="{escape(self.title)}" style="max-width:100%" src="{source}">'
        if not self._wide:
            return f"<figure>{image}</figure>"
        caption = f'<figcaption style="display:none">{escape(self.title)}</figcaption>'  # a phone shows it
        return f'<figure class="wide">{caption}<div style="overflow-x:auto">{image}</div></figure>'

    _repr_html_ = html

    def __repr__(self) -> str:
        return self.title
