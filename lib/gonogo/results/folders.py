"""Where runs are kept, and how their files are written: whole, by one run at a time, and never over a user's own."""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from os import PathLike
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
PROJECT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
"""What holds notebooks/ and results/h100/: a folder inside an installed package, or else the clone."""
RECORDED = PROJECT / "results" / "h100"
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


def user_path(path: str | PathLike[str]) -> Path:
    """With ~ as the home folder. Unlike `Path.expanduser`, it leaves an unknown ~name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def results_folder() -> Path:
    """JupyterLab works in notebooks/, and its runs belong beside those of the command line."""
    here = Path.cwd()
    if (PROJECT / "pyproject.toml").exists() and here.is_relative_to(PROJECT):
        return PROJECT / "results"
    return (here.parent if here.name == "notebooks" else here) / "results"


def new_folder() -> Path:
    """Makes a folder under results/, named by the date and time. Runs that start together get one each."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H%M%S")
    make_folder(results_folder())
    names = (results_folder() / (f"{stamp}_{n}" if n else stamp) for n in count())
    return next(filter(_claim, names))


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def newest_records(study: str = "*") -> list[Path]:
    """The records under results/, newest first, without those that came with gonogo."""
    paths = [path for path in results_folder().glob(f"*/{study}.jsonl") if path.parent != RECORDED]
    return sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True)


def newest_run() -> Path:
    """The latest run under results/, or the recorded one if there is no other."""
    return next((path.parent for path in newest_records()), RECORDED)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"Cannot make the folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise ValueError(f"Cannot write to the folder {folder}")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Locks a folder against other runs. The system unlocks it when the process ends, however it ends."""
    make_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"Another run is writing to {folder}") from None
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes) -> None:
    """Replaces a file in one step, so that nobody ever finds half of it."""
    partial = path.with_name(f".{path.name}.part")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise unwritten(path, error) from None
    finally:
        partial.unlink(missing_ok=True)


def unwritten(path: Path, error: OSError) -> OSError:
    return OSError(f"Cannot write {path}: {error.strerror}")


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


def copy_notebooks(folder: Path) -> list[Path]:
    """Copies the notebooks and the recorded run, and replaces nothing. Returns the notebooks there that differ."""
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
