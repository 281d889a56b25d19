"""In each flame graph, searches for a word and clicks a frame. Prints what Chromium showed, as JSON."""
import json
import pathlib
import sys

from chromium import chromium

frame, word, *files = sys.argv[1:]


def browse(page, file):
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda it: it.accept(word) if it.type == "prompt" else (errors.append(it.message), it.dismiss()))
    page.goto(pathlib.Path(file).resolve().as_uri())
    titles = page.evaluate("[...document.querySelectorAll('#frames > g > title')].map(it => it.textContent)")
    names = [title.rsplit(" (", 1)[0] for title in titles]

    def click(selector, place=0):
        box = page.evaluate("([all, at]) => document.querySelectorAll(all)[at].getBoundingClientRect().toJSON()", [selector, place])
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    click("#search")
    matched = page.evaluate("document.getElementById('matched').textContent")
    click("#frames > g > rect", names.index(frame))
    width = page.evaluate("at => document.querySelectorAll('#frames > g > rect')[at].getAttribute('width')", names.index(frame))
    title = page.evaluate("document.getElementById('title').textContent")
    return {"errors": errors, "title": title, "names": names, "matched": matched, "zoomed": f"{float(width[:-1]):.0f}%"}


with chromium() as browser:
    print(json.dumps([browse(browser.new_page(), file) for file in files]))
