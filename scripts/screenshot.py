"""Retake docs/demo.png: what the default model makes of a draft in the real page. It needs Chromium on PATH."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from hybrid.demo import Shelf, build_page, serve

PICTURE = Path(__file__).parents[1] / "docs" / "demo.png"
TEXT = (
    "Dear Sam,\n\nThank you for the ___ that you sent for my birthday. Our new flat is much bigger then the old one, "
    "and the view is wonderful.\n\nCome and stay soon. I look forw"
)
WINDOW = {"width": 900, "height": 560}
PATIENCE = 1_800_000  # ms, enough for a first download


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("There is no chromium on PATH. Install it, as with apt.")
    demo = build_page(Shelf())
    address = serve(demo, block=False)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(viewport=WINDOW, device_scale_factor=1.5)
        page.set_default_timeout(PATIENCE)
        page.goto(address)
        page.get_by_label("Your text").fill(TEXT)
        page.get_by_role("button", name="Fill blanks").click()
        page.locator(".hy-editor[aria-busy=false]").wait_for()
        if errors := page.locator("#editor .hy-error:visible").all_text_contents():
            sys.exit(errors[0])
        page.screenshot(path=PICTURE)
    demo.close()


if __name__ == "__main__":
    main()
