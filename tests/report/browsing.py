"""Opens pages in Chromium with the network off."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PHONE = 400
CUT_TABLES = "[...document.querySelectorAll('div > table')].some(t => t.scrollWidth > t.parentNode.clientWidth + 1)"
VIEWS = [("screen", 360), ("screen", 1200), ("print", 720)]


def faults(program, paths):
    from playwright.sync_api import sync_playwright

    assert paths
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=program, args=QUIET).new_context(offline=True)
        return [f"{path.name}: {fault}" for path in paths for fault in _of_page(context.new_page(), path)]


def _of_page(page, path):
    failed = []
    page.on("requestfailed", lambda request: failed.append(f"failed request for {request.url}"))
    page.on("pageerror", lambda error: failed.append(f"a script failed: {error}"))
    page.goto(path.as_uri())
    yield from failed
    for link in page.evaluate("[...document.links].map(link => link.href)"):
        parts = urlsplit(link)
        lost = parts.fragment and not page.evaluate(
            "id => !!(document.getElementById(id) || document.getElementById(decodeURIComponent(id)))", parts.fragment
        )
        if parts.scheme != "file" or not Path(unquote(parts.path)).is_file() or lost:
            yield f"broken link to {link}"
    if page.evaluate("[...document.images].some(image => !image.alt || !image.naturalWidth)"):
        yield "a picture does not load or has no alt text"
    for media, width in VIEWS:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate(
            "open => document.querySelectorAll('details').forEach(details => details.open = open)", media == "screen"
        )
        if (needed := page.evaluate("document.documentElement.scrollWidth")) > width:
            yield f"sideways scroll in {media}: {needed} px in {width}"
        if width < PHONE and page.evaluate(CUT_TABLES):
            yield f"a table is cut off at {width} px"
    page.close()
