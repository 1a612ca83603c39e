"""How large a file may be. docs/files.md states these."""

import math
from dataclasses import dataclass

TEXT_BYTES = 2**30
GZIP_BYTES = 2**27  # after decompression; reaching it takes under two seconds, so a refusal is quick
LINE_LENGTH = 2**23
LINES = 2**19  # of a table, or above a Matrix Market file's entries


@dataclass(frozen=True)
class Limit:
    side: int
    cells: int
    dimensions: tuple[int, ...] = (2,)

    @property
    def kind(self) -> str:
        return " or ".join(f"{count}D" for count in self.dimensions)

    def check(self, shape: tuple[int, ...]) -> None:
        """Every reader calls this before it allocates."""
        if len(shape) not in self.dimensions or min(shape) < 1:
            raise ValueError(f"it holds an array of shape {shape}, where a {self.kind} one with cells is needed")
        if max(shape) > self.side:
            raise ValueError(f"it is {sides(shape)}, and the limit is {self.side} a side")
        if math.prod(shape) > self.cells:
            raise ValueError(f"it is {sides(shape)}, and the limit is {self.cells} cells")


def sides(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


MATRIX = Limit(46340, 2**31 - 1)  # the solvers index a matrix with 32 bits
GRID = Limit(2**17, 2**27, (2, 3))
