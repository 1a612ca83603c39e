"""Derives a row of figures from each case's samples."""

import math
from collections.abc import Iterable

import pandas as pd

from gonogo.results.record import Entry, Record
from gonogo.results.statistics import median_interval

NAMES = ["case", "study", "workload", "impl", "placement", "dtype", "params", "upstream"]
FIGURES = ["median_us", "low_us", "high_us", "gpu_us", "setup_us", "samples", "error", "tolerance", "flops", "bytes"]
CHARGES = ["rebuild_us", "rebuild_low_us", "rebuild_high_us"]  # a call's share of a set-up that recurs
COLUMNS = [*NAMES, "status", "reason", *FIGURES, "ceiling_share", "notes", *CHARGES]


def timings(records: Iterable[Record]) -> pd.DataFrame:
    rows = [_row(entry, record) for record in records for entry in record.cases.values()]
    frame = pd.DataFrame(rows, columns=COLUMNS)
    return frame.astype(dict.fromkeys([*FIGURES, "ceiling_share", *CHARGES], float))


def _row(entry: Entry, record: Record) -> Entry:
    samples = entry.get("samples_us", [])
    row = {"reason": "", **entry, "study": record.study, "samples": len(samples)}
    row["notes"] = "; ".join(entry.get("notes", []))
    if entry["status"] == "ok":
        row["median_us"], row["low_us"], row["high_us"] = median_interval(samples)
        row["ceiling_share"] = floor_us(entry, record.header["ceilings"]) / row["median_us"]
        if every := entry.get("rebuild_every"):
            row |= {
                name: us / every for name, us in zip(CHARGES, median_interval(entry["setup_samples_us"]), strict=True)
            }
    return row


def floor_us(entry: Entry, ceilings: dict[str, float]) -> float:
    """The least time that the measured ceilings allow: the longest of arithmetic, memory and link."""
    side = "cpu" if entry["placement"] == "cpu" else "gpu"
    precision = "float32" if entry["dtype"] in ("float32", "complex64") else "float64"

    def time(amount: str, ceiling: str) -> float:
        return entry.get(amount, 0) / ceilings.get(ceiling, math.inf) / 1e3

    link = time("upload_bytes", "upload_gbs") + time("download_bytes", "download_gbs")
    return max(time("flops", f"{side}_{precision}_gflops"), time("bytes", f"{side}_memory_gbs"), link)
