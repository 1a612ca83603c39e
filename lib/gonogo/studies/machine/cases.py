"""The record's first line holds the ceilings. This adds the time of a PCIe copy against its size."""

from collections.abc import Iterator

from gonogo.harness.case import Exhibit
from gonogo.harness.ceilings import pcie_us


def jobs(quick: bool) -> Iterator[Exhibit]:
    sizes = [2**k for k in range(10, 27, 8 if quick else 2)]
    yield Exhibit("link", lambda: [{"bytes": size} | pcie_us(size) for size in sizes])
