"""The CPU libraries that come with the `rivals` extra. Without one, its cases are skipped and the verdict says so."""

from importlib import import_module

from gonogo.harness.case import Skip
from gonogo.harness.placement import Library
from gonogo.studies.peers import mkl


class _Mkl(Library):
    remedy = "pip install mkl"

    def load(self) -> None:
        mkl.library()


class _Fftw(Library):
    """FFTW is under the GPL, so only the studies import it, and never the library."""

    compiles = False
    remedy = "pip install pyfftw"

    def load(self) -> None:
        try:
            import_module("pyfftw")
        except ModuleNotFoundError:
            raise Skip("FFTW is not installed") from None


MKL, FFTW = _Mkl(), _Fftw()
