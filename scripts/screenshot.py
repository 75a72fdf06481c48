"""Retake docs/demo.png: what the default model makes of a draft in the real page. It needs Chromium on PATH."""

import shutil
import sys
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, ViewportSize, sync_playwright

from hybrid.demo import Shelf, build_page, serve

PICTURE = Path(__file__).parents[1] / "docs" / "demo.png"
WORD = "wonderful"  # of the first draft, to rephrase
WINDOW = ViewportSize(width=540, height=640)
PATIENCE = 1_800_000  # ms, enough for a first download


def main() -> None:
    """Two views side by side, since a suggestion and a list are never shown together."""
    chromium = shutil.which("chromium") or sys.exit("There is no chromium on PATH. Install it, as with apt.")
    demo = build_page(Shelf())
    address = serve(demo, block=False)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(viewport=WINDOW, device_scale_factor=1.5)
        page.set_default_timeout(PATIENCE)
        with page.expect_request_finished(lambda request: request.url.endswith("/complete")):
            page.goto(address)
        page.add_style_tag(content=".hy-sheet .cm-content { min-height: 21rem !important }")  # room for the list
        page.locator(".cm-lintRange").first.wait_for()
        page.locator(".hy-suggestion").wait_for()
        typing = _editor(page)

        page.keyboard.press("Tab")
        page.get_by_role("button", name="Fill blanks").click()
        page.locator(".hy-fill").first.wait_for()
        page.evaluate("word => window.find(word, true, true)", WORD)  # selects it
        page.locator(".hy-choices").wait_for()
        page.mouse.move(0, 0)
        choosing = _editor(page)
    demo.close()

    both = Image.new("RGB", (2 * typing.width, typing.height))
    both.paste(typing)
    both.paste(choosing, (typing.width, 0))
    both.save(PICTURE, optimize=True)


def _editor(page: Page) -> Image.Image:
    box = page.locator(".hy-editor").evaluate("card => card.getBoundingClientRect()")
    clip = {"x": 0, "y": box["top"] - 8, "width": WINDOW["width"], "height": box["height"] + 16}
    return Image.open(BytesIO(page.screenshot(clip=clip)))  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
