"""The few lines that end a run: what ran on the GPU, and what stayed on the CPU."""

from collections.abc import Callable
from pathlib import Path

from gonogo.offload import sites
from gonogo.offload.session import session
from gonogo.offload.sites import Line

_MOST_LINES, _LEAST_SHARE, _LEAST_S = 3, 0.03, 0.01


def _in_file(line: Line) -> str:
    return f"{Path(line.file).name}:{line.number}"


def _bytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def text(seconds: float, place: Callable[[Line], str] = _in_file) -> str:
    if session.why_no_gpu:
        return f"gonogo: ran on the CPU, because {session.why_no_gpu}."
    count = "1 operation" if session.operations == 1 else f"{session.operations:,} operations"
    moved = f"{_bytes(session.uploaded_bytes)} went to it, and {_bytes(session.downloaded_bytes)} came back"
    lines = [f"gonogo: {count} ran on the GPU. {moved}."]
    if not session.operations:
        lines = ["gonogo: nothing ran on the GPU: it found no operation that is large enough and on its list."]
    costly = sorted(sites.all_lines(), key=lambda line: -line.cpu_s.total())[:_MOST_LINES]
    if costly := [line for line in costly if line.cpu_s.total() >= max(_LEAST_SHARE * seconds, _LEAST_S)]:
        lines.append(f"Of the run's {seconds:.2f} s, these lines spent the most on the CPU:")
        lines += [f"  {place(line)}  {line.cpu_s.total():.2f} s  {line.cpu_s.most_common(1)[0][0]}" for line in costly]
    if session.differences:
        lines.append("The GPU's result differed from NumPy's on these lines, so NumPy's was used:")
        lines += [f"  {place(line)}  {difference}" for line, difference in session.differences.items()]
    elif session.check and session.operations:
        lines.append("Each one agreed with NumPy" + (", random draws apart." if session.random_on_gpu else "."))
    return "\n".join(lines)
