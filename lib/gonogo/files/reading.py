"""Shared by all readers: limits of size, and opening, decompressing and decoding a file, which any error then names."""

import codecs
import csv
import gzip
import io
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO

TEXT_BYTES = 2**30
GZIP_BYTES = 2**27  # after decompression; reaching it takes under two seconds, so a refusal is quick
LINE_LENGTH = 2**23
LINES = 2**19  # of a table, or above a Matrix Market file's entries
_GZIP = b"\x1f\x8b"
_UTF16 = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_HEAD, _CHUNK = 2**16, 2**18
# What else NumPy, SciPy, Pillow and the standard library raise for a damaged file.
_DAMAGED_FILE_ERRORS = (
    *(TypeError, ArithmeticError, LookupError, EOFError, SyntaxError, RuntimeError),
    *(TokenError, csv.Error, struct.error, zlib.error, zipfile.BadZipFile),
)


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


@contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[IO[bytes]]:
    """Opens a file, decompressing gzip. An error in the `with` block becomes a ValueError that names the file."""
    try:
        # Path.expanduser raises for an unknown user. This leaves such a name as it is: it may be a file's.
        expanded = Path(os.path.expanduser(path))  # noqa: PTH111
        if expanded.exists() and not expanded.is_file():
            raise ValueError("it is a folder, a pipe or a device, and not a file")
        with expanded.open("rb") as file, _gunzip(file) if head(file).startswith(_GZIP) else file as plain:
            yield plain
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror or error}") from None
    except MemoryError:
        raise ValueError(f"Cannot read {path} as {kind}: it asks for more memory than there is") from None
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as {kind}: {error}") from None
    except _DAMAGED_FILE_ERRORS as error:
        detail = str(error) or type(error).__name__
        raise ValueError(f"Cannot read {path} as {kind}: it is cut off or damaged ({detail})") from error


@contextmanager
def _gunzip(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """A gzip file's stated length cannot be trusted, so it is decompressed to disk, and only up to the limit."""
    with gzip.GzipFile(fileobj=file) as packed, TemporaryFile() as plain:
        while plain.write(packed.read(_CHUNK)):
            if plain.tell() > GZIP_BYTES:
                raise ValueError(f"it unpacks to more than the limit for gzip, {GZIP_BYTES} bytes: gunzip it")
        plain.seek(0)
        yield plain


def head(file: IO[bytes]) -> bytes:
    """The first bytes, from which the format is detected."""
    start = file.read(_HEAD)
    file.seek(0)
    return start


def is_text(file: IO[bytes]) -> bool:
    return (start := head(file)).startswith(_UTF16) or b"\0" not in start


def text(file: IO[bytes]) -> IO[str]:
    """The file as text, whatever its byte-order mark and line ends."""
    if os.fstat(file.fileno()).st_size > TEXT_BYTES:
        raise ValueError(f"it is longer than the limit for text, {TEXT_BYTES} bytes: save it as .npy or .npz")
    return io.TextIOWrapper(file, "utf-16" if head(file).startswith(_UTF16) else "utf-8-sig", errors="replace")


def lines(stream: IO[str]) -> Iterator[tuple[int, str]]:
    """Each line with its number, from the start. A DOS end-of-file mark (Ctrl-Z) is dropped."""
    stream.seek(0)
    for number in range(1, LINES + 2):
        if not (line := stream.readline(LINE_LENGTH + 2).removesuffix("\x1a")):
            return
        if len(line := line.removesuffix("\n")) > LINE_LENGTH:
            raise ValueError(f"line {number} is longer than the limit, {LINE_LENGTH} characters")
        yield number, line
    raise ValueError(f"it has more lines than the limit, {LINES}")
