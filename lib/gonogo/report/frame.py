"""What every page has around its content. A page opens from disk with no network."""

from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from gonogo.results.record import write_whole


def write(path: Path, title: str, links: Mapping[str, str], body: str, style: str = "") -> None:
    """`links` maps the navigation's labels to files beside the page."""
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    template = templates.get_template("frame.html.j2")
    page = template.render(title=title, links=links, current=path.name, body=body, style=style)
    write_whole(path, page.encode(errors="replace"))
