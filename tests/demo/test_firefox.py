"""The page in a stock Firefox, which Playwright can't drive. Mozilla's own driver, Marionette, can."""

import re
import shutil

import pytest

pytestmark = pytest.mark.slow

SYSTEM_ACCESS = ["-remote-allow-system-access"]  # for the test of an IME, which stands outside the page
# WebDriver's keys
TAB, ENTER, ESCAPE, HOME, RIGHT, DOWN = "\ue004", "\ue007", "\ue00c", "\ue011", "\ue014", "\ue015"


@pytest.fixture(scope="module")
def firefox(site, free_port, tmp_path_factory):
    marionette = pytest.importorskip("marionette_driver.marionette", reason="It isn't installed on a Mac.")
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("There is no firefox on PATH.")
    folder = tmp_path_factory.mktemp("firefox")
    files = {"workspace": str(folder), "gecko_log": str(folder / "log")}
    driver = marionette.Marionette(
        app="fxdesktop",
        bin=program,
        headless=True,
        port=free_port(),
        startup_timeout=300,
        app_args=SYSTEM_ACCESS,
        **files,
    )
    try:
        driver.start_session()
        driver.timeout.implicit = 120
        driver.navigate(site.url)
        yield driver
    finally:
        driver.cleanup()


@pytest.fixture
def editor(firefox, until, script):
    editor = Editor(firefox, until)
    editor.find(".cm-content")
    editor.find("#hy-editor-tab").click()
    editor.find("[popovertarget]").click()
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

    def shows(self, selector, *texts):
        self.until(lambda: self.texts(selector) == list(texts))

    def run(self, action):
        self.press(action)
        self.find(".hy-editor[aria-busy=false]")


def test_a_draft_is_filled_survives_a_reload_and_is_undone(editor, firefox, site, pairing):
    editor.type(f"So.{ENTER}The ___ is run.")
    editor.run("fill")
    [best] = site.shelf[pairing].fill("So.\nThe ___ is run.")
    assert (editor.text, editor.texts(".cm-content .hy-fill")) == (best.text, best.blanks)
    editor.find(".cm-content .hy-fill").click()
    editor.until(lambda: len(editor.texts(".hy-choices span")) >= 5)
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


def test_a_suggestion_stands_at_the_caret_and_tab_takes_it(editor, firefox, script):
    script.suggestions = {"beauti": "ful day"}
    editor.type("A beauti")
    editor.shows(".hy-suggestion", "ful day")
    caret = firefox.execute_script("return getSelection().getRangeAt(0).getClientRects()[0].toJSON()")
    grey = editor.find(".hy-suggestion").rect
    assert (grey["x"], grey["y"]) == pytest.approx((caret["x"], caret["y"]), abs=1)
    editor.type("f")
    editor.shows(".hy-suggestion", "ul day")
    editor.type(TAB)
    assert editor.text == "A beautiful day"


def test_a_slow_answer_to_older_keys_is_never_shown(editor, script, until):
    script.suggestions, script.holds = {"beau": "tician", "beauti": "ful"}, lambda name, text: text.endswith("beau")
    editor.type("A beau")
    until(lambda: ("complete", "A beau") in script.asked)
    editor.type("ti")
    editor.shows(".hy-suggestion", "ful")
    until(lambda: ("complete", "A beau") in script.stopped)
    editor.type(TAB)
    assert editor.text == "A beautiful"


def test_an_answer_that_comes_after_a_newer_one_is_dropped(editor, firefox, until):
    def run(code):
        return firefox.execute_script(code, sandbox=None)

    run("""window.late = []; window.real = fetch;
        window.fetch = (url, options) =>
            String(url).endsWith("/complete") ? new Promise((give) => late.push(give)) : real(url, options);
        window.answer = (at, text) =>
            late[at](new Response(`data: {"suggestion": "${text}"}\\n\\ndata: {"done": true}\\n\\n`));""")
    try:
        editor.type("A")
        until(lambda: run("return window.late.length") == 1)
        editor.type("b")
        until(lambda: run("return window.late.length") == 2)
        run("window.answer(1, 'out'); window.answer(0, 'nother')")
        editor.shows(".hy-suggestion", "out")
        editor.type(TAB)
        assert editor.text == "About"
    finally:
        run("window.fetch = window.real")


def test_an_ime_gets_no_suggestion_until_it_has_finished(editor, firefox, script):
    """Firefox's own input processor, through which a real IME's text comes."""
    script.suggestions = {"Go ": "home", "にほん": "WRONG", "日本": "語"}

    def ime(code):
        with firefox.using_context("chrome"):
            firefox.execute_script(code)

    editor.type("Go ")
    editor.shows(".hy-suggestion", "home")
    ime("""window.ime = Cc["@mozilla.org/text-input-processor;1"].createInstance(Ci.nsITextInputProcessor);
        window.ime.beginInputTransactionForTests(window);
        window.ime.setPendingCompositionString("にほん");
        window.ime.appendClauseToPendingComposition(3, window.ime.ATTR_RAW_CLAUSE);
        window.ime.setCaretInPendingComposition(3);
        window.ime.flushPendingComposition();""")
    editor.shows(".cm-line", "Go にほん")
    editor.shows(".hy-suggestion")
    ime('window.ime.commitCompositionWith("日本")')
    editor.shows(".hy-suggestion", "語")
    assert ("complete", "Go にほん") not in script.asked and editor.text == "Go 日本"


def test_a_word_is_selected_and_rephrased(editor, firefox, script):
    script.rephrasings = {"good": ["fine", "sound"]}
    editor.type("good")
    line = editor.find(".cm-line").rect
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    mouse.pointer_move(int(line["x"]) + 20, int(line["y"] + line["height"] / 2)).click().click().perform()
    editor.shows(".hy-choices span", "fine", "sound")
    editor.type(DOWN + ENTER)
    assert editor.text == "sound"


def test_a_slip_is_underlined_and_mended(editor, script):
    script.slips = {"then": "than"}
    editor.type("Taller then me.")
    editor.find(".cm-lintRange").click()
    editor.type(ESCAPE)
    editor.shows(".hy-popup")
    editor.find(".cm-lintRange").click()
    editor.find(".hy-choices [role=option]").click()
    assert editor.text == "Taller than me."


def test_continue_has_again_and_more(editor, script):
    script.sentences = [" One.", " Two."]
    editor.type("Go.")
    editor.run("write")
    editor.type(DOWN + ENTER)
    editor.shows(".cm-line", "Go. Two.")
    editor.find(".hy-commands [role=option]:last-child").click()
    editor.shows(".cm-line", "Go. Two. One.")
    editor.press("accept")
    assert (editor.texts(".cm-content mark"), editor.texts(".hy-count")) == ([], ["3 words"])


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
