"""What every reader does first and last: undo how the file was saved, and name it in an error."""

import codecs
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from tokenize import TokenError


@contextmanager
def reading(path: str | PathLike[str], kind: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror or error}") from None
    except MemoryError:
        raise ValueError(f"Cannot read {path} as {kind}: it asks for more memory than there is") from None
    except (
        ValueError,
        OverflowError,
        EOFError,
        SyntaxError,
        NotImplementedError,
        TokenError,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        raise ValueError(f"Cannot read {path} as {kind}: {error}") from None


def text_lines(content: bytes) -> list[bytes]:
    """The lines, with compression, byte-order mark and line ends undone."""
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16").encode()
    return content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a").splitlines()
