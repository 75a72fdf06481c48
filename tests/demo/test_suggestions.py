"""Grey text at the caret, in Chromium."""

import json
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from hybrid import HybridError
from hybrid.requests.completing import SHOW_AT
from hybrid.writing.completing import Completion

both_windows = pytest.mark.usefixtures("each_window")
# Where each character of the text stands, and how much room the editor takes.
LAYOUT = """view => [
    Array.from({ length: view.state.doc.length + 1 }, (_, at) => JSON.stringify(view.coordsAtPos(at))),
    view.dom.getBoundingClientRect().toJSON(),
    view.scrollDOM.scrollWidth,
]"""
STORED = "localStorage.getItem('hybrid-draft')"


def suggest(editor, typed, grey):
    editor.area.focus()
    editor.keys.insert_text(typed)
    expect(editor.grey).to_have_text(grey)


@contextmanager
def held_timers(editor):
    """No timer of the page's goes off until the test calls for it, however slow the machine is."""
    editor.page.evaluate("""() => {
        window.real = [setTimeout, clearTimeout];
        window.timers = new Map();
        window.setTimeout = (work, delay) => { const id = {}; timers.set(id, { work, delay }); return id };
        window.clearTimeout = (id) => timers.delete(id) || real[1].call(window, id);
    }""")
    run = "(ms) => [...timers].forEach(([id, { work, delay = 0 }]) => delay <= ms && timers.delete(id) && work())"
    try:
        yield lambda ms: editor.page.evaluate(run, ms)
    finally:
        editor.page.evaluate(f"() => {{ [window.setTimeout, window.clearTimeout] = real; ({run})(1000) }}")


def test_tab_takes_it_a_second_key_takes_a_word_and_each_is_a_step(helping, script, page):
    editor, script.suggestions = helping, {"beauti": "ful <b>day</b> today"}
    suggest(editor, "🙂 A beauti", "ful <b>day</b> today")
    assert editor.text == "🙂 A beauti" and "ful" not in page.evaluate(STORED)
    editor.keys.press("Control+ArrowRight")
    assert editor.text == "🙂 A beautiful"
    editor.keys.press("Tab")
    assert editor.text == "🙂 A beautiful <b>day</b> today"
    expect(editor.grey).to_have_count(0)
    for text in "🙂 A beautiful", "🙂 A beauti", "":
        editor.keys.press("Control+z")
        assert editor.text == text


def test_typing_its_letters_shortens_it_unasked_and_any_other_removes_it(helping, script):
    editor, script.suggestions = helping, {"beauti": "ful day"}
    suggest(editor, "A beauti", "ful day")
    editor.keys.type("fu")
    expect(editor.grey).to_have_text("l day")
    assert [text for name, text in script.asked if name == "complete"] == ["A beauti"]
    editor.keys.type("x")
    expect(editor.grey).to_have_count(0)
    assert editor.text == "A beautifux"


def test_there_is_none_unless_the_model_is_sure(helping, script):
    editor, script.suggestions = helping, {"beauti": Completion("cian", SHOW_AT - 0.01)}
    editor.area.focus()
    with editor.page.expect_request_finished(lambda request: request.url.endswith("/complete")):
        editor.keys.insert_text("A beauti")
    editor.keys.press("Tab")
    assert editor.text == "A beauti" and ("complete", "A beauti") in script.asked


def test_a_keyboard_can_leave_the_editor(helping, script):
    editor, script.suggestions = helping, {"beauti": "ful"}
    for keys in ["Escape", "Tab"], ["Shift+Tab"]:
        editor.write("")
        suggest(editor, "A beauti", "ful")
        for key in keys:
            editor.keys.press(key)
        expect(editor.area).not_to_be_focused()
        expect(editor.grey).to_have_count(0)
        assert editor.text == "A beauti"


@both_windows
@pytest.mark.parametrize(
    ("after", "grey"),
    [("", "ful"), (" day is here.", "ful"), pytest.param("", "ful" + " and long" * 6, marks=pytest.mark.slow)],
)
def test_it_moves_no_text_and_stays_on_the_screen(helping, script, until, after, grey):
    editor, script.suggestions, script.holds = helping, {"beauti": grey}, lambda name, text: name == "complete"
    before = "So it was, and so it will be, on such a very beaut"
    editor.write(f"{before}{after}\nThe next line.")
    editor.select(len(before))
    editor.keys.type("i")
    until(lambda: ("complete", before + "i") in script.asked)
    layout = editor.view(LAYOUT)
    script.release.set()
    expect(editor.grey).to_be_in_viewport(ratio=1)
    assert editor.view(LAYOUT) == layout


def test_a_slow_server_delays_no_key_and_each_key_stops_the_older_request(helping, script, until):
    editor, script.holds = helping, lambda name, text: name == "complete"
    editor.area.focus()
    for length in range(1, 4):
        editor.keys.type("a")
        assert editor.text == "a" * length
        until(lambda: ("complete", "a" * length) in script.asked)  # noqa: B023
    until(lambda: {("complete", "a"), ("complete", "aa")} <= set(script.stopped))


def test_an_answer_that_comes_after_a_newer_one_is_dropped(helping, late_answers):
    editor = helping
    editor.area.focus()
    with late_answers("complete") as late:
        for count, typed in enumerate(["A beau", "ti"], 1):
            editor.keys.insert_text(typed)
            late.wait_for(count)
        late.answer(1, suggestion="ful")
        expect(editor.grey).to_have_text("ful")
        late.answer(0, suggestion="tician")
        editor.keys.press("Tab")
        assert editor.text == "A beautiful"

        late.wait_for(3)
        editor.keys.press("Home")
        late.answer(2, suggestion=" day")
        editor.keys.press("Tab")
        assert editor.text == "A beautiful"


def test_an_ime_gets_no_suggestion_until_it_has_finished(helping, script, page):
    editor, script.suggestions = helping, {"Go ": "home", "にほん": "WRONG", "日本": "語"}
    suggest(editor, "Go ", "home")
    ime = page.context.new_cdp_session(page)
    with held_timers(editor) as run_timers:
        for text in "n", "に", "にほん":
            ime.send("Input.imeSetComposition", {"text": text, "selectionStart": len(text), "selectionEnd": len(text)})
            expect(editor.area).to_have_text(f"Go {text}")
            expect(editor.grey).to_have_count(0)
            run_timers(500)
    ime.send("Input.insertText", {"text": "日本"})
    expect(editor.grey).to_have_text("語")
    editor.keys.press("Tab")
    assert editor.text == "Go 日本語"
    assert [text for name, text in script.asked if name == "complete"][:2] == ["Go ", "Go 日本"]


def test_a_screen_reader_is_told_only_of_a_suggestion_that_stands(helping, script, page):
    editor, script.suggestions = helping, {"A": " one", "Ab": " two", "beauti": "ful day", "so": " on"}
    page.evaluate("""() => {
        window.told = [];
        const added = ({ addedNodes }) => [...addedNodes].map((node) => node.textContent);
        new MutationObserver((all) => told.push(...all.flatMap(added)))
            .observe(document.querySelector(".cm-announced[aria-live=polite]"), { childList: true });
    }""")
    editor.area.focus()
    with held_timers(editor) as run_timers:
        for typed, grey, stands in ("A", " one", 0), ("b", " two", 0), (", beauti", "ful day", 1), (", so", " on", 1):
            editor.keys.insert_text(typed)
            run_timers(500)
            expect(editor.grey).to_have_text(grey)
            run_timers(1000 if stands else 500)
    first, second = filter(str.strip, page.evaluate("told"))
    assert first.startswith("Suggestion: beautiful day.") and second == "Suggestion: on."
    expect(editor.status).to_be_empty()


def test_a_model_that_cannot_suggest_says_so_quietly(helping, script):
    editor, script.suggestions = helping, {"A": HybridError("This model can't write."), "Ab": "out"}
    editor.area.focus()
    editor.keys.type("A")
    expect(editor.status).to_have_text("No suggestions. This model can't write.")
    suggest(editor, "b", "out")
    expect(editor.status).to_be_empty()


def test_on_a_phones_first_visit_everything_is_a_tap_away_and_the_switch_lasts(visit, site, editor_of, script):
    script.suggestions, script.slips = {"forwa": "rd to", "to": " it"}, {"then": "than"}
    phone = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
    with visit(site.url, stored={}, **phone) as page:
        editor = editor_of(page)
        expect(editor.slips).to_have_text("then")
        assert len(editor.marks("open")) == 1 and page.evaluate("document.documentElement.scrollWidth") == 360
        editor.area.focus()
        editor.keys.insert_text("a")
        editor.grey.tap()
        assert editor.text.endswith("forward to")
        editor.slips.tap()
        editor.option("than").tap()
        assert "bigger than" in editor.text

        editor.button("Menu").tap()
        page.get_by_role("switch", name="Suggest as I type").tap()
        editor.keys.press("Escape")
        editor.write("")
        script.asked.clear()
        editor.keys.insert_text("Go then to")
        expect(editor.slips).to_have_text("then")  # which is asked for later than a suggestion would be
        assert {name for name, _ in script.asked} == {"proofread"}
        assert json.loads(page.evaluate("localStorage.getItem('hybrid-hy-switches')"))["suggest"] is False
