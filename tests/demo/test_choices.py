"""The list beside a blank, a fill, a slip or the visitor's own words, in Chromium."""

import pytest
from playwright.sync_api import expect

from hybrid import HybridError
from hybrid.text.lengths import NAMED
from hybrid.writing.request import Blank

both_windows = pytest.mark.usefixtures("each_window")
EMAIL = "Dear Ms. Okafor,\n\n" + "Thank you for your letter, and for the papers that came with it last week.\n" * 12


def select_last(editor, letters):
    editor.keys.press("Control+End")
    for _ in range(letters):
        editor.keys.press("Shift+ArrowLeft")


def is_beside(editor, words):
    """Whether the list stands just above or below them, and covers none of them."""
    box, popup = words.bounding_box(), editor.popup.bounding_box()
    return 0 <= max(popup["y"] - box["y"] - box["height"], box["y"] - popup["y"] - popup["height"]) < 20


# Fills


@both_windows
def test_in_a_long_text_the_words_their_list_and_the_toolbar_are_on_the_screen_together(editor):
    editor.run("Fill blanks", f"{EMAIL}It is ___ now.")
    fill = editor.area.locator(".hy-fill")
    assert fill.text_content() in editor.open("fill") and len(editor.listed()) >= 5
    for part in fill, editor.popup, editor.page.locator(".hy-toolbar"):
        expect(part).to_be_in_viewport(ratio=1)
    assert is_beside(editor, fill)
    editor.keys.press("Escape")
    editor.run("Fill blanks", f"{EMAIL}It is {{|}}.")
    for part in editor.status.filter(has_text="empty choice"), editor.area.locator(".hy-open"):
        expect(part).to_be_in_viewport(ratio=1)


def test_the_arrow_keys_enter_and_escape_work_the_list_and_the_focus_stays_in_the_text(editor):
    editor.write("It {is|was|will be}")
    editor.keys.press("Alt+Enter")
    listed = editor.listed()
    assert sorted(listed) == ["is", "was", "will be"]
    assert sum(float(each[:-1]) for each in editor.popup.locator("small").all_text_contents()) == pytest.approx(
        100, abs=2
    )
    editor.keys.press("Escape")
    expect(editor.popup).to_have_count(0)
    editor.keys.press("Alt+Enter")
    editor.listed()
    for key in "ArrowUp", "ArrowDown", "ArrowDown":
        editor.keys.press(key)
    active = editor.page.locator("#" + editor.area.get_attribute("aria-activedescendant"))
    expect(active).to_have_attribute("aria-selected", "true")
    expect(active).to_contain_text(listed[1])
    editor.keys.press("Enter")
    assert (editor.text, editor.marks("kept")) == (f"It {listed[1]}", [listed[1]])
    expect(editor.area).to_be_focused()


def test_a_length_and_another_change_the_list_and_not_the_text(editor, gate):
    editor.write("It is ___ now.")
    editor.open("open")
    editor.option("Phrase").click()
    assert all(len(each.split()) > 1 for each in editor.listed()) and gate.calls[-1].blanks == (Blank(NAMED["phrase"]),)
    editor.option("Word").click()
    words = editor.listed()
    expect(editor.option("Word")).to_have_attribute("aria-current", "true")
    editor.option("Another").click()
    *same, another = editor.listed()
    assert same == words and another not in words and editor.text == "It is ___ now."
    editor.keys.press("Enter")
    assert editor.text == f"It is {another} now."


def test_typing_closes_a_list_that_is_on_its_way_and_stops_its_search(editor, gate, until):
    gate.holds = lambda request: True
    editor.write("It is ___")
    editor.keys.press("Alt+Enter")
    until(lambda: gate.calls)
    expect(editor.popup).to_contain_text("Looking for words")
    editor.keys.type(".")
    until(lambda: gate.ended)
    expect(editor.popup).to_have_count(0)
    assert editor.text == "It is ___."


# Your own words


@both_windows
def test_selected_words_are_rephrased_and_stay_until_one_is_chosen(editor, script):
    script.rephrasings = {"confusing": ["unclear", "<i>puzzling</i>"]}
    editor.write("🙂 𝒜 The rules are confusing here.")
    box = editor.view("view => view.coordsAtPos(24)")
    editor.page.mouse.dblclick(box["left"], (box["top"] + box["bottom"]) / 2)
    expect(editor.choices).to_have_text(["unclear", "<i>puzzling</i>"])
    assert editor.text == "🙂 𝒜 The rules are confusing here."
    editor.option("unclear").dblclick()
    assert (editor.text, editor.selection) == ("🙂 𝒜 The rules are unclear here.", (27, 27))
    editor.press("Undo")
    assert editor.text == "🙂 𝒜 The rules are confusing here."


def test_while_the_server_is_slow_enter_does_not_replace_the_selection(editor, script, until):
    script.rephrasings, script.holds = {"good": ["fine"]}, lambda name, text: True
    editor.write("It is good")
    select_last(editor, 4)
    until(lambda: ("rephrase", "good") in script.asked)
    editor.keys.press("Enter")
    assert editor.text == "It is good"
    script.release.set()
    editor.listed()
    editor.keys.press("Enter")
    assert editor.text == "It is fine"


def test_a_late_list_is_not_shown_for_other_words(editor, late_answers):
    editor.write("It is very good")
    with late_answers("rephrase") as late:
        for count, caret in enumerate([7, 12], 1):
            editor.select(caret)
            editor.keys.press("Alt+Enter")
            late.wait_for(count)
        late.answer(1, rephrasings=["great"])
        late.answer(0, rephrasings=["really"])
        assert editor.listed() == ["great"]


@both_windows
def test_an_error_or_an_empty_list_is_explained_beside_the_words(editor, script):
    script.rephrasings = {"bad": HybridError("This model can't rephrase.")}
    for word, message in ("bad", "This model can't rephrase."), ("odd", "no other way to say this"):
        editor.write(f"{EMAIL}It is {word}")
        editor.keys.press("Alt+Enter")
        expect(editor.popup.get_by_text(message)).to_be_in_viewport(ratio=1)
    editor.keys.press("Control+a")
    editor.keys.press("Alt+Enter")
    expect(editor.status).to_contain_text("Select 30 words at most")


# Slips


@both_windows
def test_a_slip_is_underlined_and_mended_by_a_click(helping, script):
    editor, script.slips = helping, {"then": "than"}
    editor.write("Hello 🙂\n\n🙂𝒜 He is taller then me.")
    expect(editor.slips).to_have_text("then")
    editor.slips.click()
    expect(editor.popup).to_be_in_viewport(ratio=1)
    assert is_beside(editor, editor.slips)
    editor.option("than").click()
    assert editor.text == "Hello 🙂\n\n🙂𝒜 He is taller than me."
    expect(editor.slips).to_have_count(0)
    editor.press("Undo")
    expect(editor.slips).to_have_text("then")


def test_ignore_is_remembered_until_it_is_taken_back(helping, script, page):
    editor, script.slips = helping, {"then": "than", "the the": "the"}
    editor.write("He is taller then the the door.")
    expect(editor.slips).to_have_text(["then", "the the"])
    for key in "F8", "ArrowDown", "Enter":
        editor.keys.press(key)
    expect(editor.slips).to_have_text(["the the"])
    page.reload()
    expect(editor.slips).to_have_text(["the the"])
    editor.press("Show ignored slips again")
    expect(editor.slips).to_have_text(["then", "the the"])


def test_only_a_changed_paragraph_is_read_again_and_no_line_outlives_its_word(helping, script, until):
    editor, script.slips = helping, {"then": "than", "wen": "when"}
    editor.write("Taller then me.\nOlder then you, wen")
    expect(editor.slips).to_have_text(["then", "then"])  # the last word is still being typed
    script.asked.clear()
    script.holds = lambda name, text: name == "proofread"
    editor.select(len("Taller the"))
    editor.keys.type("x")
    assert "thexn" not in editor.slips.all_text_contents()
    until(lambda: ("proofread", "Taller thexn me.") in script.asked)
    expect(editor.slips).to_have_text(["then", "wen"])
    assert [text for name, text in script.asked if name == "proofread"] == ["Taller thexn me."]


def test_slips_that_come_late_underline_nothing_in_a_newer_text(helping, late_answers):
    editor = helping
    with late_answers("proofread") as late:
        for count, text in enumerate(["Taller then me.", "Much taller then me."], 1):
            editor.write(text)
            late.wait_for(count)
        late.answer(1, slips=[{"start": 12, "end": 16, "replacement": "than"}])
        late.answer(0, slips=[{"start": 7, "end": 11, "replacement": "than"}])
        assert editor.slips.all_text_contents() == ["then"]


def test_slips_that_come_in_mid_word_do_not_disturb_an_ime(helping, script, page):
    editor, script.slips = helping, {"then": "than"}
    editor.write("Taller then ")
    ime = page.context.new_cdp_session(page)
    with page.expect_request_finished(
        lambda request: request.url.endswith("/proofread") and "に" in request.post_data_json["text"]
    ):
        ime.send("Input.imeSetComposition", {"text": "に", "selectionStart": 1, "selectionEnd": 1})
    ime.send("Input.imeSetComposition", {"text": "にほん", "selectionStart": 3, "selectionEnd": 3})
    ime.send("Input.insertText", {"text": "日本"})
    expect(editor.area).to_have_text("Taller then 日本")
    expect(editor.slips).to_have_text("then")
