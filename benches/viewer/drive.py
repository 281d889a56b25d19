"""Starts `luge view`, moves about its timeline in Chromium, and prints what that took as JSON."""
import json
import pathlib
import random
import subprocess
import sys
import time

from chromium import chromium
from playwright.sync_api import Browser

luge, trace = sys.argv[1:]
SETTLED = "main[aria-busy=false]"
# The milliseconds from a key until the page has drawn the answer to it.
TIME_KEY = """key => new Promise(resolve => {
    const [main, began] = [document.querySelector("main"), performance.now()];
    const observer = new MutationObserver(() => {
        if (main.ariaBusy === "false") {
            observer.disconnect();
            requestAnimationFrame(() => resolve(performance.now() - began));
        }
    });
    observer.observe(main, {attributes: true});
    dispatchEvent(new KeyboardEvent("keydown", {key}));
})"""


def peak_mib(pid: int) -> float:
    lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


def peak_of_page(browser: Browser) -> float:
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return max(peak_mib(process["id"]) for process in processes if process["type"] == "renderer")


def keys() -> list[str]:
    """Three times down to microseconds and back, with pans at every scale."""
    choose = random.Random(1).choice
    return [key for zoom in "wswsws" for _ in range(36) for key in [zoom, choose("ad")]]


with chromium() as browser:
    page = browser.new_page(viewport={"width": 1920, "height": 1080})
    began = time.monotonic()
    with subprocess.Popen([luge, "view", "--no-open", trace], stdout=subprocess.PIPE, text=True) as command:
        try:
            assert command.stdout is not None
            page.goto(command.stdout.readline().strip())
            page.wait_for_selector(f"{SETTLED} canvas")
            flame_s = time.monotonic() - began
            timeline_ms = page.evaluate(TIME_KEY, "4")
            moves = []
            for key in keys():
                moves.append(page.evaluate(TIME_KEY, key))
                page.keyboard.press("ArrowDown")
            for view in "23":
                page.evaluate(TIME_KEY, view)
            assert page.get_by_role("alert").count() == 0
            figures = {"flame_s": flame_s, "timeline_s": timeline_ms / 1000, "moves_ms": sorted(moves)}
            print(json.dumps({**figures, "command_mib": peak_mib(command.pid), "page_mib": peak_of_page(browser)}))
        finally:
            command.terminate()
