"""Tells the tables, pages and plots that gonogo wrote, which it may replace, from a user's files of those names."""

import re
from collections.abc import Iterable
from pathlib import Path

TABLES = ("timings.csv", "verdicts.csv")
# What every release has written near the start of each kind of file.
_SIGNATURES = {
    ".html": re.compile(" · gonogo</title>".encode()),
    ".csv": re.compile(
        rb"\A(?:(?:case,)?study,workload,(?:impl,)?placement,dtype,params,|(?:\w+,)?outcome,old_us,|run,commit,case,"
        rb"|region,file,line,calls,cpu_s,)"
    ),
    ".png": re.compile(rb"Matplotlib.*pHYs\x00\x00\x13\xfe", re.DOTALL),  # at 130 dots per inch
}


def is_users(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return bool(start) and not _SIGNATURES[path.suffix].search(start)


def keep_users_files(folder: Path, names: Iterable[str]) -> None:
    """Call this before anything is measured or written."""
    for name in names:
        if is_users(folder / name):
            raise ValueError(
                f"{folder / name} was not written by gonogo, and would be replaced. Move it, or choose another folder"
            )
