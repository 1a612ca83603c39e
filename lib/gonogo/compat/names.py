"""Names of gonogo 0.1 that have left their modules."""

import math
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import pandas as pd

from gonogo import studies

STUDIES = tuple(name for name in studies.names() if name != "batches")  # those of gonogo 0.1, and a user's own


def module(study: str) -> Any:
    studies.read_parameters(study, {})  # refuses an unknown study
    declaration = studies.find()[study]
    cases = import_module(declaration.cases, f"gonogo.studies.{study}")
    return SimpleNamespace(**vars(cases) | {"PARAMETERS": declaration.parameters})


def with_params(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    """The table with a column for each of these parameters, so that `n=64` can be queried as `n == 64`."""
    pairs = [dict(pair.split("=", 1) for pair in params.split()) for params in table.params]
    columns = {name: [row.get(name, math.nan) for row in pairs] for name in names}
    return table.assign(
        **{name: [int(v) if str(v).isdecimal() else v for v in cells] for name, cells in columns.items()}
    )


def insist(trial: Any, result: Any) -> None:
    if not (error := trial.error(result)) <= trial.tolerance:
        raise ArithmeticError(f"error {error:.3g}, where {trial.tolerance:.3g} is allowed")
