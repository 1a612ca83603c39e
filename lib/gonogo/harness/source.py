"""A hash of the code that a study's figures depend on."""

import ast
import hashlib
from pathlib import Path

_LIB = Path(__file__).resolve().parents[2]


def source_hash(*modules: str) -> str:
    """Covers these modules, all of gonogo that they import, and the kernel files that those name."""
    files: set[Path] = set()
    pending = list(modules)
    while pending:
        path = _LIB.joinpath(*pending.pop().split(".")).with_suffix(".py")
        if path in files or not path.is_file():
            continue
        files.add(path)
        text = path.read_text(encoding="utf-8")
        files.update(cu for cu in path.parent.glob("*.cu*") if cu.stem == path.stem or cu.name in text)
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("gonogo"):
                pending += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
