"""A comparison of runs, as text and as a page. It draws no plot, so that it starts quickly."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from gonogo.report import frame, markup, text
from gonogo.results import folders
from gonogo.results.comparison import OUTCOMES, Comparison, machines
from gonogo.results.derived import keep_users_files
from gonogo.results.run import save_csv

LABELS = {
    **{"gpu": "GPU", "cpu": "CPU", "pcie_generation": "PCIe gen", "pcie_width": "PCIe width"},
    **{"upload_gbs": "upload GB/s", "download_gbs": "download GB/s", "gpu_memory_gbs": "GPU GB/s"},
    **{"gpu_float64_gflops": "GPU f64 GFLOP/s", "gpu_float32_gflops": "GPU f32 GFLOP/s", "launch_us": "launch µs"},
    **{"cpu_memory_gbs": "CPU GB/s", "cpu_float64_gflops": "CPU f64 GFLOP/s"},
}
_NOTABLE = 1.2
_MACHINES_KEY = (
    "A * marks what stands out from the other runs. The kinds of case give their median time over the first run’s."
)


def _names(comparisons: Sequence[Comparison]) -> list[str]:
    """As much of each run's path as tells them apart, since a page is shared and a folder may be named for a person."""
    paths = [
        Path(run.folder or "").absolute().parts for run in (comparisons[0].old, *(each.new for each in comparisons))
    ]
    depth = next(n for n in range(1, 1 + max(map(len, paths))) if len({p[-n:] for p in paths}) == len(set(paths)))
    return [str(Path(*path[-depth:])) for path in paths]


def _summary(comparison: Comparison, old: str, new: str) -> str:
    counts = comparison.cases.outcome.value_counts()
    found = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if outcome in counts)
    if comparison.compared.empty:
        return f"{new} against {old}: {comparison.failure}{found and f' ({found})'}."
    shared = "1 case has" if len(comparison.compared) == 1 else f"{len(comparison.compared)} cases have"
    return f"{new} against {old}: {found or 'no change'}; {shared} a time in both."


def listed(cases: pd.DataFrame) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each outcome with its cases and what happened to them, the largest change first."""
    cases = cases.sort_values("ratio", key=lambda ratio: -np.log(ratio).abs(), kind="stable")
    for outcome in OUTCOMES:
        rows = []
        for row in cases[cases.outcome == outcome].itertuples():
            if not math.isnan(row.ratio):
                detail = f"{text.ratio(row.ratio)} the time, {text.duration(row.old_us)} to {text.duration(row.new_us)}"
                detail += "" if row.evidence == "alone" else f", {row.evidence}"
                detail += "" if row.noise_known else ", noise unknown"
            elif outcome == "gone":
                detail = f"was {text.duration(row.old_us)}"
            else:
                detail = text.duration(row.new_us) if row.status == "ok" else f"{row.status}: {row.reason}"
            rows.append((row.case, detail))
        if rows:
            yield outcome, rows


def _drift(comparison: Comparison) -> pd.DataFrame:
    """What was put down to drift, and so what the comparison could not have seen."""
    limits = comparison.compared.query("limit < inf").groupby(["study", "kind"]).limit.median()
    rows = [
        {
            "study": row.study,
            "kind of case": row.kind,
            "cases": row.cases,
            "median change": f"{math.expm1(row.shift):+.1%}",
            "drift allowed": f"{math.expm1(row.allowed):.0%}",
            "scatter": f"{row.scatter:.1%}" if row.measured else "too few cases",
            "one case must pass": text.ratio(limits[row.study, row.kind]),
        }
        for row in comparison.drift.itertuples()
        if (row.study, row.kind) in limits
    ]
    return pd.DataFrame(rows)


def _remarks(comparison: Comparison) -> list[str]:
    """The notes, and the slowdown that came nearest to being called."""
    same = comparison.compared[(comparison.compared.outcome == "same") & (comparison.compared.ratio > _NOTABLE)]
    same = same[same.limit < math.inf]
    if same.empty:
        return comparison.notes
    top = same.loc[(np.log(same.ratio) / np.log(same.limit)).idxmax()]
    nearest = f"Within noise and drift, but nearest to being called: {top.case}, at {text.ratio(top.ratio)} the time."
    return [*comparison.notes, nearest]


def _machines(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """A column for each run."""
    values, outliers = machines(comparisons)

    def as_cell(value: object) -> str:
        return "–" if pd.isna(value) else text.number(value) if isinstance(value, float) else str(value)

    table = values.map(as_cell) + outliers.map(lambda marked: " *" if marked else "")
    counts = [each.cases.outcome.value_counts() for each in comparisons]
    table = table.assign(**{name: ["–", *(str(count.get(name, 0)) for count in counts)] for name in OUTCOMES[:4]})
    return table.rename(columns=LABELS).set_axis(_names(comparisons)).T


def _standing_out(table: pd.DataFrame) -> list[str]:
    marked = {name: [item for item, value in column.items() if value.endswith(" *")] for name, column in table.items()}
    return [f"{name} stands out in: {'; '.join(items)}." for name, items in marked.items() if items]


def as_text(comparisons: Sequence[Comparison], tolerance: float) -> str:
    old, *news = _names(comparisons)
    lines = []
    for comparison, new in zip(comparisons, news, strict=True):
        lines += [_summary(comparison, old, new), *_remarks(comparison)]
        for outcome, rows in listed(comparison.cases):
            lines += [f"  {outcome:7} {case}  {detail}" for case, detail in rows]
        if len(news) == 1 and not comparison.compared.empty:
            lines += ["", _drift(comparison).to_string(index=False)]
        lines.append("")
    table = _machines(comparisons)
    # Of two runs the notes name the hardware, so the table is shown only if a ceiling stands out.
    if len(news) > 1 or _standing_out(table[table.index.str.contains("/s|µs")]):
        # A model's name is too wide for a column in each of eight runs.
        same = table.loc[table.index.intersection(["GPU", "CPU", "driver"])].nunique(axis=1) == 1
        lines += [f"{item}: {table.loc[item].iloc[0]}" for item in same.index[same]]
        lines += [table.drop(same.index[same]).to_string(), _MACHINES_KEY, *_standing_out(table), ""]
    return "\n".join([*lines, rule(tolerance)])


def rule(tolerance: float) -> str:
    return (
        f"A change is called only beyond the tolerance of {100 * tolerance:g}%, the noise, and the drift between runs."
    )


def page_path(out: Path) -> Path:
    path = out if out.suffix == ".html" else out / "index.html"
    if path.name == "index.html" and any(path.parent.glob("*.jsonl")):
        raise ValueError(f"{path.parent} is a run, whose front page would be lost. Choose another folder, or FILE.html")
    keep_users_files(path.parent, [path.name, table_path(path).name])
    folders.make_folder(path.parent)
    return path


def table_path(page: Path) -> Path:
    return page.with_name("comparison.csv") if page.name == "index.html" else page.with_suffix(".csv")


def write_page(comparisons: Sequence[Comparison], tolerance: float, path: Path) -> None:
    old, *news = _names(comparisons)
    table = _machines(comparisons)
    summaries = zip(comparisons, news, strict=True)
    parts: list[str] = [
        (markup.warning if each.failure else markup.say)(_summary(each, old, new)) for each, new in summaries
    ]
    parts += [markup.say(rule(tolerance)), "<h2>Machines</h2>", *map(markup.warning, _standing_out(table))]
    rows = [{"": item} | {run: _marked(value) for run, value in row.items()} for item, row in table.iterrows()]
    parts += [markup.rows(rows), f"<p><small>{_MACHINES_KEY}</small></p>"]
    for comparison, new in zip(comparisons, news, strict=True):
        parts += [f"<h2>{escape(new)} against {escape(old)}</h2>", *map(markup.warning, _remarks(comparison))]
        for outcome, cases in listed(comparison.cases):
            listing = markup.rows(({"case": case, outcome: detail} for case, detail in cases), "stacked")
            parts += [
                f"<h3>{len(cases)} {outcome}</h3>",
                listing if len(cases) <= 40 else markup.folded("List", listing),
            ]
        if not comparison.compared.empty:
            parts += ["<h3>Drift</h3>", markup.table(_drift(comparison))]

    csv = table_path(path)
    save_csv(pd.concat(each.cases.assign(run=new) for each, new in zip(comparisons, news, strict=True)), csv)
    title = "What changed between the runs?"
    frame.write(path, title, {"comparison": path.name, csv.name: csv.name}, markup.join([f"<h1>{title}</h1>", *parts]))


def _marked(value: str) -> str:
    return markup.verdict_box("NO-GO", value) if value.endswith(" *") else value
