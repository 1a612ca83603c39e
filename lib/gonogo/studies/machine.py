"""What can this machine do at best? Its record holds the ceilings, and the link's time against size."""

from collections.abc import Iterator

from gonogo.harness.case import Exhibit
from gonogo.harness.ceilings import link_us

PARAMETERS: dict = {}


def jobs(quick: bool) -> Iterator[Exhibit]:
    sizes = [2**k for k in range(10, 27, 8 if quick else 2)]
    yield Exhibit("link", lambda: [{"bytes": size} | link_us(size) for size in sizes])
