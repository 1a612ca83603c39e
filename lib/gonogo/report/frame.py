"""What every page has around its content. A page opens from disk with no network."""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from urllib.parse import quote

from gonogo.results.record import write_whole

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title} · gonogo</title>
<style>
{style}</style>
</head>
<body>
<nav>
{links}
</nav>
<main>
{body}
</main>
</body>
</html>
"""


def write(path: Path, title: str, links: Mapping[str, str], body: str, style: str = "") -> None:
    """`links` maps the navigation's names to files beside the page."""
    current = ' aria-current="page"'
    anchors = [
        f'<a href="{quote(file)}"{current * (file == path.name)}>{escape(name)}</a>' for name, file in links.items()
    ]
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8") + style
    page = _PAGE.format(title=escape(title), style=style, links="\n".join(anchors), body=body)
    write_whole(path, page.encode(errors="replace"))
