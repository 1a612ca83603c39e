"""Copies the notebooks out of the package, with the recorded run that they link to."""

import os
from pathlib import Path

from gonogo.results.folders import PROJECT, RECORDED, make_folder
from gonogo.results.record import write_whole


def copy_out(folder: Path) -> list[Path]:
    """Lays them out as in a clone, and replaces nothing. Returns the notebooks that were there and differ."""
    for path in (folder, folder / "notebooks"):
        make_folder(path)
    edited = []
    for source in sorted(PROJECT.glob("notebooks/*.ipynb")):
        if not (target := folder / "notebooks" / source.name).exists():
            write_whole(target, source.read_bytes())
        elif target.read_bytes() != source.read_bytes():
            edited.append(target)
    # A run of that name may be the user's own, and must not gain another machine's records.
    if not (recorded := folder / RECORDED.relative_to(PROJECT)).exists():
        make_folder(partial := recorded.with_name(f".{recorded.name}.part"))
        for source in RECORDED.iterdir():
            write_whole(partial / source.name, source.read_bytes())
            os.utime(partial / source.name, (source.stat().st_mtime,) * 2)  # or it would pass for the newest run
        partial.rename(recorded)
    return edited
