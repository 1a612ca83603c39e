"""Which commit of the user's code a record was made from."""

import json
import os
import subprocess

from gonogo.results.record import Entry

SENT = "GONOGO_COMMIT"  # a Dask worker's report runs in a temporary folder, and is told the client's in this variable


def of_working_folder() -> Entry:
    """A header's `commit` and `uncommitted_changes`, or nothing outside git. Untracked files are no change."""
    if SENT in os.environ:
        return json.loads(os.environ[SENT])
    try:
        commit, changes = _git("rev-parse", "HEAD"), _git("status", "--porcelain", "--untracked-files=no")
    except (OSError, subprocess.SubprocessError):
        return {}
    return {"commit": commit.decode(), "uncommitted_changes": bool(changes)}


def _git(*arguments: str) -> bytes:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=30).stdout.strip()
