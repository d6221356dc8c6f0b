"""Take the manual's pictures: python tools/screenshot.py RUNS STARTER_RUN docs

RUNS has runs of the three recorded DS-1000 sets. STARTER_RUN has failed the starter task matplotlib-012.
"""

import shutil
import sys
import threading
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from pytest_dsbench.reports.viewer.server import Viewer


def down_to_footnote(page: Page, path: Path, margin: int) -> None:
    box = page.locator(".footnote").bounding_box()
    page.screenshot(path=path, clip={"x": 0, "y": 0, "width": 1240, "height": box["y"] + box["height"] + margin})


runs, starter, docs = map(Path, sys.argv[1:])
with Viewer(runs, 0) as viewer, sync_playwright() as playwright:
    threading.Thread(target=viewer.serve_forever, daemon=True).start()
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1240, "height": 900}, device_scale_factor=1.5)
    page.goto(viewer.url)
    down_to_footnote(page, docs / "leaderboard.png", 16)
    best = viewer.documents.catalog.run(page.locator("tr[data-run]").first.get_attribute("data-run"))
    page.locator("a.paired").first.click()
    page.wait_for_selector("table.flips")
    down_to_footnote(page, docs / "comparison.png", 34)
    page.goto((best.folder / "report.html").as_uri())
    page.wait_for_selector("table.items")
    # The table below would quote what the benchmark's tests expect.
    top = page.locator("#tasks").bounding_box()["y"]
    page.screenshot(path=docs / "report.png", clip={"x": 0, "y": 0, "width": 1240, "height": top})
    page.set_viewport_size({"width": 1040, "height": 1200})
    page.goto(f"{(starter / 'report.html').resolve().as_uri()}#/?task=ds1000/matplotlib-012")
    box = page.get_by_text("All of the tests, with their inputs").bounding_box()
    page.screenshot(path=docs / "evidence.png", clip={"x": 0, "y": 0, "width": 1040, "height": box["y"] + 32})
