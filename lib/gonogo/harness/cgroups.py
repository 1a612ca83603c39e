"""Finds the control groups whose limits apply to this process."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def folders(controller: str) -> Iterator[tuple[int, Path]]:
    """Each with its version. A limit may be any ancestor's, and a container sees its own group at the top."""
    with suppress(OSError):
        for names, ours in re.findall(r"^\d+:([^:]*):/(.*)$", (ROOT / "proc/self/cgroup").read_text(), re.MULTILINE):
            if not names or controller in names.split(","):
                for group in (ours, *PurePosixPath(ours).parents):
                    yield 1 if names else 2, ROOT / "sys/fs/cgroup" / (names and controller) / group
