"""Prints the label of each frame of a flame graph, and whether it fits, as Chromium shows them: with no
script, after loading, after zooming into one frame, after resetting that, and in a narrower window."""
import json
import pathlib
import sys

from chromium import chromium

file, zoomed_name = sys.argv[1:]
FRAMES = """[...document.querySelectorAll('#frames > g:not(.hide)')].map(frame => ({
    name: frame.querySelector('title').textContent.replace(/ \\([\\d,]+ ns, .*/, ''),
    label: frame.querySelector('text').textContent,
    box: frame.querySelector('rect').getBoundingClientRect().toJSON(),
    label_end: frame.querySelector('text').getBoundingClientRect().right,
}))"""


def open_graph(browser, **options):
    page = browser.new_page(viewport={"width": 1200, "height": 600}, **options)
    page.on("pageerror", lambda error: sys.exit(str(error)))
    page.goto(pathlib.Path(file).resolve().as_uri())
    return page


def labels(page):
    page.wait_for_timeout(300)
    frames = page.evaluate(FRAMES)
    for frame in frames:
        assert not frame["label"] or frame["label_end"] <= frame["box"]["right"] + 1, frame
    return {frame["name"]: frame["label"] for frame in frames}


def click(page, box):
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


with chromium() as browser:
    seen = {"static": labels(open_graph(browser, java_script_enabled=False))}
    page = open_graph(browser)
    seen["loaded"] = labels(page)
    click(page, next(frame["box"] for frame in page.evaluate(FRAMES) if frame["name"] == zoomed_name))
    seen["zoomed"] = labels(page)
    click(page, page.evaluate("document.getElementById('unzoom').getBoundingClientRect().toJSON()"))
    seen["unzoomed"] = labels(page)
    page.set_viewport_size({"width": 600, "height": 600})
    seen["resized"] = labels(page)
    print(json.dumps(seen))
