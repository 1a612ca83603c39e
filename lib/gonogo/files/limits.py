"""How large a file may be. docs/files.md states these."""

from dataclasses import dataclass

TEXT_BYTES = 2**30
GZIP_BYTES = 2**27  # after decompression; reaching it takes under two seconds, so a refusal is quick
LINE_LENGTH = 2**23
LINES = 2**19  # of a table, or above a Matrix Market file's entries


@dataclass(frozen=True)
class Limit:
    side: int
    cells: int

    def check(self, shape: tuple[int, ...]) -> None:
        """Every reader calls this before it allocates."""
        if len(shape) != 2 or min(shape) < 1:
            raise ValueError(f"it holds an array of shape {shape}, where a 2D one with cells is needed")
        if max(shape) > self.side:
            raise ValueError(f"it is {shape[0]} × {shape[1]}, and the limit is {self.side} a side")
        if shape[0] * shape[1] > self.cells:
            raise ValueError(f"it is {shape[0]} × {shape[1]}, and the limit is {self.cells} cells")


MATRIX = Limit(46340, 2**31 - 1)  # the solvers index a matrix with 32 bits
GRID = Limit(2**17, 2**27)
