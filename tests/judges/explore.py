"""Does one job in the viewer of `programs/viewed.rs` as a user would, and fails if the page shows anything amiss."""
import re
import sys

from chromium import chromium
from playwright.sync_api import Locator, Page, expect

job, url, report = sys.argv[1:]
PARSE = "<b>codec</b>::parse"
MARKUP = "</script><img src=x onerror=alert(1)>"
FRAME_HEIGHT = 19
expect.set_options(timeout=60_000)


def settle(page: Page) -> None:
    page.wait_for_selector("main[aria-busy=false]")


def press(page: Page, keys: str) -> None:
    for key in keys.split():
        page.keyboard.press(key)
        settle(page)


def click(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()
    settle(page)


def search(page: Page, text: str) -> None:
    press(page, "/")
    page.keyboard.insert_text(text)
    press(page, "Enter")


def reported(function: str) -> list[str]:
    """The calls, total and self time that the command has printed."""
    return next(line for line in report.splitlines() if line.endswith(function)).split()[:3]


def row_of(page: Page, function: str) -> Locator:
    return page.locator("tbody tr", has_text=function)


def tip_at(page: Page, share: float, y: float) -> str:
    """Points at the view's canvas, and returns the tooltip."""
    box = page.locator("main canvas").bounding_box()
    assert box is not None
    page.mouse.move(box["x"] + box["width"] * share, box["y"] + y)
    tooltip = page.get_by_role("tooltip")
    return tooltip.inner_text() if tooltip.is_visible() else ""


def frame_tip(page: Page, share: float, row: int) -> str:
    return tip_at(page, share, (row + 0.5) * FRAME_HEIGHT)


def click_here(page: Page) -> None:
    page.mouse.down()
    page.mouse.up()
    settle(page)


def point_at(page: Page, text: str, shares: list[float]) -> None:
    """Moves the pointer down the timeline until the tooltip has `text`."""
    assert any(text in tip_at(page, share, y) for share in shares for y in range(30, 400, 6)), f"no {text}"


def check_table(page: Page) -> None:
    click(page, "Wall")
    press(page, "2")
    for function in ["viewed::audit", "viewed::handle", PARSE]:
        assert row_of(page, function).locator(".number").all_inner_texts()[:3] == reported(function), function


def slow_request(page: Page) -> None:
    check_table(page)
    click(page, "function")
    expect(page.locator("tbody tr").first).to_contain_text(PARSE)
    search(page, "no such name")
    expect(page.get_by_text("No function matches")).to_be_visible()
    search(page, "HANDLE")
    expect(page.locator("tbody tr")).to_have_count(1)
    row_of(page, "viewed::handle").click()
    expect(page.get_by_label("Source")).to_contain_text("async fn handle(id: u32")
    expect(page.get_by_label("Callees").locator("tbody tr")).to_have_count(2)
    page.locator(".histogram button").last.click()
    expect(page.get_by_label(re.compile("Slowest calls that took"))).to_contain_text("(id=7)")
    row_of(page, "(id=7)").click()
    for _ in ["first", "reloaded"]:
        expect(page.locator("aside .critical")).to_contain_text(re.compile(r"ledger\.lock\(\)\.await.*viewed::audit"))
        expect(page.locator("aside")).to_contain_text(f"request 7 says {MARKUP}")
        page.wait_for_url(re.compile("pinned="))
        settle(page)
        assert "woken by viewed::audit" in tip_at(page, 0.5, 40)
        page.reload()
    page.go_back()
    expect(page.locator(".histogram [aria-pressed=true]")).to_have_count(1)


def flame_graph(page: Page) -> None:
    expect(page.get_by_label("Compare")).to_have_value("later")
    page.get_by_label("Compare").select_option("")
    click(page, "Wall")
    assert frame_tip(page, 0.01, 1).startswith(f"viewed::audit\ntotal {reported('viewed::audit')[1]} (")
    search(page, "codec")
    expect(page.locator("footer")).to_contain_text(f"Matches take {reported(PARSE)[1]}")
    press(page, "Escape")
    assert frame_tip(page, 0.999, 1).startswith("viewed::handle")
    click_here(page)
    assert "20 calls" in frame_tip(page, 0.01, 2)
    page.go_back()
    expect(page.locator("footer")).to_contain_text("Click a frame")
    press(page, "ArrowDown ArrowRight")
    expect(page.locator("footer")).to_contain_text("viewed::handle")
    press(page, "i")
    callers = [frame_tip(page, share / 500, 2) for share in range(400, 500)]
    assert any(tip.startswith("viewed::handle") for tip in callers), callers
    press(page, "i")
    click(page, "By thread")
    assert frame_tip(page, 0.01, 1).startswith("auditor")
    click(page, "By thread")
    click(page, "viewed")
    assert frame_tip(page, 0.5, 1).startswith(PARSE)
    click(page, "viewed")
    page.get_by_label("Compare").select_option("later")
    settle(page)
    assert f"0ns → {reported('viewed::audit')[1]}" in frame_tip(page, 0.01, 1)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    click(page, "◐")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def timeline(page: Page) -> None:
    press(page, "4")
    whole = page.locator(".length").inner_text()
    point_at(page, "queue requests", [0.5])
    point_at(page, "viewed::audit", [0.5])
    click_here(page)
    expect(page.locator("aside .facts")).to_contain_text("on auditor/")
    press(page, "Escape " + "w " * 50 + "a d")
    expect(page.locator(".length")).to_have_text("20ns")
    point_at(page, "viewed::audit", [0.5])
    press(page, "0")
    expect(page.locator(".length")).to_have_text(whole)
    click(page, "Messages")
    expect(page.locator("aside tbody tr")).to_have_count(20)
    press(page, "Escape")
    # Nothing is parsed while the auditor holds the lock.
    point_at(page, "viewed::audit", [0.5])
    click_here(page)
    press(page, "f")
    tip_at(page, 0.5, 10)
    page.mouse.down()
    tip_at(page, 0.6, 10)
    page.mouse.up()
    press(page, "1")
    assert frame_tip(page, 0.99, 1).startswith("viewed::audit")
    press(page, "2")
    expect(row_of(page, PARSE)).to_have_count(0)
    click(page, "×")
    expect(row_of(page, PARSE)).to_have_count(1)
    page.goto(f"{url}#view=function&function=999&range=x_-1")
    expect(page.get_by_role("alert")).to_contain_text("no such function")


def saved_page(page: Page) -> None:
    check_table(page)
    row_of(page, "viewed::handle").click()
    expect(page.get_by_label("Callees")).to_contain_text(PARSE)
    press(page, "3")
    page.locator(".entries a", has_text="id=7").click()
    expect(page.locator(".call")).to_contain_text(re.compile("id=7.*viewed::audit"))
    expect(page.locator(".call")).to_contain_text(MARKUP)
    press(page, "1")
    for _ in ["plain", "inverted"]:
        assert frame_tip(page, 0.01, 1).startswith("viewed::audit")
        press(page, "i")


with chromium() as browser:
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.set_default_timeout(60_000)
    faults: list[object] = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda it: None if it.url.startswith((url, "data:")) else faults.append(it.url))
    page.goto(url)
    settle(page)
    try:
        {"slow_request": slow_request, "flame_graph": flame_graph, "timeline": timeline, "saved_page": saved_page}[job](page)
    finally:
        assert faults == [], faults
    assert page.locator("img, b").count() == 0
