"""Studies as gonogo 0.1 had them: `studies/<name>.py` with `PARAMETERS` and `jobs`, and a notebook that plans it."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from gonogo.results.folders import PROJECT


def notebooks() -> dict[str, str]:
    """Each such study's notebook. Of several that plan it, the one with the shortest name is the original."""
    found: dict[str, str] = {}
    for path in sorted(PROJECT.glob("notebooks/*.ipynb"), key=lambda path: (len(path.name), path.name)):
        source = path.read_text(encoding="utf-8", errors="replace")
        for name in re.findall(r"""\bplan\((?:\\n",\s*"\s*)?(?:\\"|')(\w+)""", source):  # as it stands in the JSON
            if (Path(__file__).parents[1] / "studies" / f"{name}.py").exists():
                found.setdefault(name, path.stem)
    return found


def find() -> dict[str, Any]:
    from gonogo.studies import Study

    modules = {name: import_module(f"gonogo.studies.{name}") for name in notebooks()}
    return {
        name: Study(stem, modules[name].PARAMETERS, cases=modules[name].__name__) for name, stem in notebooks().items()
    }
