"""The page in a stock Firefox, which Playwright can't drive. Mozilla's own driver, Marionette, can."""

import re
import shutil

import pytest

pytestmark = pytest.mark.slow

ENTER, HOME, RIGHT = "\ue007", "\ue011", "\ue014"  # WebDriver's keys


@pytest.fixture(scope="module")
def firefox(site, free_port, tmp_path_factory):
    marionette = pytest.importorskip("marionette_driver.marionette", reason="It isn't installed on a Mac.")
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("There is no firefox on PATH.")
    folder = tmp_path_factory.mktemp("firefox")
    files = {"workspace": str(folder), "gecko_log": str(folder / "log")}
    driver = marionette.Marionette(
        app="fxdesktop", bin=program, headless=True, port=free_port(), startup_timeout=300, **files
    )
    try:
        driver.start_session()
        driver.timeout.implicit = 120
        driver.navigate(site.url)
        yield driver
    finally:
        driver.cleanup()


@pytest.fixture
def editor(firefox, until):
    editor = Editor(firefox, until)
    editor.find(".cm-content")
    editor.find("#hy-editor-tab").click()
    editor.press("askToDelete")
    editor.press("delete")
    return editor


class Editor:
    def __init__(self, driver, until):
        self.driver, self.until = driver, until

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
        return self.driver.execute_script(script, [selector])

    @property
    def text(self):
        return "\n".join(self.texts(".cm-line"))

    def type(self, keys):
        self.driver.execute_script("document.querySelector('.cm-content').focus()")
        self.driver.actions.sequence("key", "keyboard").send_keys(keys).perform()

    def press(self, action):
        self.find(f"[data-action={action}]").click()

    def run(self, action):
        self.press(action)
        self.find(".hy-editor[aria-busy=false]")


def test_a_draft_is_filled_survives_a_reload_and_is_undone(editor, firefox, site, pairing):
    editor.type(f"So.{ENTER}The ___ is run.")
    editor.run("fill")
    [best] = site.shelf[pairing].fill("So.\nThe ___ is run.")
    assert (editor.text, editor.texts(".cm-content .hy-fill")) == (best.text, best.blanks)
    assert len(editor.texts(".hy-option")) >= 5
    firefox.refresh()
    editor.find(".cm-content .hy-fill")
    assert editor.text == best.text
    editor.press("undo")
    assert editor.text == "So.\nThe ___ is run."


def test_typing_in_mid_text_stops_the_writing_and_shares_its_history(editor, endless, until):
    editor.type("Go")
    editor.press("write")
    until(lambda: editor.text.startswith("Go on on"))
    editor.type(f"{HOME}{RIGHT}x")
    until(lambda: endless.closed)
    assert re.fullmatch("Gxo( on)+", editor.text)
    editor.press("undo")
    editor.press("undo")
    assert editor.text == "Go"


def test_a_word_gets_alternatives_and_one_is_chosen(editor):
    editor.type("It is a class")
    editor.run("alternatives")
    option = editor.find(".hy-option[aria-pressed=false]")
    chosen = option.get_attribute("data-value")
    option.click()
    assert editor.text == f"It is a {chosen}"


@pytest.mark.parametrize(
    ("tab", "result"),
    [("compare", ".hy-written"), ("score", ".hy-verdict"), ("denoise", ".hy-fill"), ("kernels", ".hy-bar")],
)
def test_each_other_tab_draws_its_result(editor, tab, result):
    editor.find(f"#hy-{tab}-tab").click()
    if tab != "kernels":
        editor.find(f"#{tab} .hy-primary").click()
    editor.find(f"#{tab} .hy-result {result}")
    editor.until(lambda: not editor.texts(f"#{tab} [aria-busy=true]"))
    assert editor.texts(f"#{tab} .hy-error") == []
