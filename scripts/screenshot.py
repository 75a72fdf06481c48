"""Retake docs/demo.png: the default model fills and continues a text in the real page. It needs Chromium on PATH."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from hybrid.demo import Shelf, build_page, serve

PICTURE = Path(__file__).parents[1] / "docs" / "demo.png"
TEXT = "We had planned to eat in the garden. ___(sentence) So we carried the plates back into ___."
WIDTH = 960
PATIENCE = 1_800_000  # ms, enough for a first download


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("There is no chromium on PATH. Install it, as with apt.")
    demo = build_page(Shelf())
    address = serve(demo, block=False)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200}, device_scale_factor=1.5)
        page.set_default_timeout(PATIENCE)
        page.emulate_media(reduced_motion="reduce")
        page.goto(address)
        page.get_by_text("Settings", exact=True).click()
        page.get_by_label("Seed").fill("0")
        page.get_by_label("Continuation, in tokens").fill("30")
        page.get_by_label("Alternatives for a blank").fill("4")
        page.get_by_label("Your text").fill(TEXT)
        for button in "Fill blanks", "Continue", "Weigh alternatives", "Weigh alternatives":  # once for each card
            page.get_by_role("button", name=button).first.click()
            page.locator(".hy-editor[aria-busy=false]").wait_for()
            if errors := page.locator("#editor .hy-error").all_text_contents():
                sys.exit(errors[0])
        page.mouse.move(0, 0)
        bottom = page.locator(".hy-blanks").evaluate("cards => cards.getBoundingClientRect().bottom + scrollY")
        page.screenshot(path=PICTURE, full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom + 10})
    demo.close()


if __name__ == "__main__":
    main()
