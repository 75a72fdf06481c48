"""The editor, in Chromium."""

import re
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect

from hybrid.serve import limits
from hybrid.text.lengths import NAMED
from hybrid.writing.request import Blank

HOSTILE = "<script>alert(1)</script> **bold** <img src=x onerror=alert(2)> ${alert(3)} {{x}} &amp;"
LONG = "A class is made when its statement is run.\n" * 400
both_windows = pytest.mark.usefixtures("each_window")


@pytest.fixture
def model(site, pairing):
    return site.shelf[pairing]


def start_writing(editor, text="Go"):
    editor.write(text)
    editor.press("Continue")
    expect(editor.area).to_contain_text(f"{text} on on")


# A writer's tools


@both_windows
def test_fills_appear_in_place_and_choosing_one_refills_the_other(editor, model):
    text = "The ___ of a  class is ___.\nSo."
    editor.run("Fill blanks", text)
    best = model.fill(text)[0]
    assert (editor.text, editor.marks("fill")) == (best.text, best.blanks)

    option = editor.cards.first.locator(".hy-option[aria-pressed=false]").first
    chosen = option.locator("span").text_content()
    option.click()
    editor.settle()
    refilled = model.fill(text.replace("___", chosen, 1))[0]
    assert (editor.text, editor.marks("kept"), editor.marks("fill")) == (refilled.text, [chosen], refilled.blanks)

    editor.run("Release")
    assert editor.marks("fill") == best.blanks


def test_filling_a_new_blank_leaves_the_fills_of_other_sentences(editor, gate):
    editor.run("Fill blanks", "It is {so|not}.")
    first = editor.text
    editor.keys.insert_text(" So {it was|be it}.")
    editor.run("Fill blanks")
    assert next(call.text for call in gate.calls if "So" in call.text) == f"{first} So ___."
    editor.press("Done", editor.cards.first)
    assert len(editor.marks("fill")) == editor.cards.count() == 1


@both_windows
def test_selected_words_get_alternatives_and_stay_until_one_is_chosen(editor):
    editor.write("The class is run.")
    editor.select(4, 10)
    editor.run("Alternatives")
    assert (editor.text, editor.selection, editor.marks("kept")) == ("The class is run.", (4, 10), ["class"])
    assert "class" in editor.options() and len(editor.options()) > 2
    other = next(option for option in editor.options() if option != "class")
    editor.cards.locator(".hy-option").nth(editor.options().index(other)).click()
    editor.settle()
    assert editor.text == f"The {other} is run." and "class" in editor.options()


def test_a_blank_is_given_a_length_and_another_fill(editor, gate):
    editor.write("It is ___ now.")
    editor.run("Phrase")
    assert gate.calls[0].blanks == (Blank(NAMED["phrase"]),) and len(editor.marks("fill")[0].split()) > 1
    editor.run("Word")
    [word], listed = editor.marks("fill"), editor.options()
    assert len(word.split()) == 1
    expect(editor.button("Word")).to_have_attribute("aria-pressed", "true")
    editor.run("Another")
    [another] = editor.marks("kept")
    assert another not in listed and editor.options() == [*listed, another]


def test_continue_writes_what_the_model_does_with_the_settings(editor, model):
    with editor.settings(seed="7", max_tokens="10"):
        editor.run("Continue", "A class is")
    written = model.generate("A class is", seed=7, max_tokens=10)
    assert editor.text == "A class is" + written and "".join(editor.marks("written")) == written.replace("\n", "")


def test_emphasis_stays_text_even_round_a_fill(editor):
    editor.write("This is ___very important___: call {us|me}.")
    assert editor.marks("open") == ["{us|me}"]
    editor.select(len("This is ___ve"))
    editor.run("Alternatives")
    editor.run("Fill blanks")
    assert editor.marks("kept") == ["very"] and re.fullmatch(
        r"This is ___very important___: call (us|me)\.", editor.text
    )


def test_only_the_blanks_that_were_asked_for_are_filled(editor):
    form = "Name: ______ Town: ___\nA class is"
    with editor.settings(seed="7", max_tokens="5"):
        editor.run("Continue", form)
    assert editor.text.startswith(form) and editor.marks("written")
    editor.run("Word", within=editor.cards.nth(1))
    assert editor.marks("open") == ["______"] and editor.text.startswith(
        f"Name: ______ Town: {editor.marks('fill')[0]}\n"
    )


def test_continue_in_mid_text_leads_into_what_follows(editor, gate):
    editor.write("A class is made when it runs.")
    editor.select(len("A cla"))
    with editor.settings(seed="1"):
        editor.run("Continue")
    [written] = editor.marks("written")
    assert gate.calls[0].text == "A class ___ is made when it runs."
    assert editor.text == f"A class{written} is made when it runs."


@both_windows
def test_a_blank_is_inserted_at_the_caret_or_over_the_selection_but_not_its_spaces(editor):
    editor.write("one market today")
    editor.press("Insert blank")
    editor.select(4, len("one market "))
    editor.press("Insert blank")
    assert (editor.text, editor.marks("open")) == ("one ___ today ___", ["___", "___"])


def test_the_draft_is_copied_and_downloaded(editor, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    editor.write("Café 🙂\n\nends.")
    editor.press("Copy")
    expect(editor.status).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == "Café 🙂\n\nends."
    with page.expect_download() as download:
        editor.press("Download")
    assert download.value.path().read_text(encoding="utf-8") == "Café 🙂\n\nends."
    editor.press("Clear")
    editor.press("Copy")
    expect(editor.status).to_contain_text("nothing to copy")
    assert page.evaluate("navigator.clipboard.readText()") == "Café 🙂\n\nends."


def test_a_long_draft_is_filled_from_a_window_round_each_blank(editor, gate):
    editor.run("Fill blanks", f"It {{is|was}}.\n{LONG}🙂 It {{ends|stops}}.")
    assert re.fullmatch(rf"It (is|was)\.\n{re.escape(LONG)}🙂 It (ends|stops)\.", editor.text)
    assert max(len(call.text) for call in gate.calls) < 2 * limits.WINDOW


# Nothing typed is lost


@both_windows
def test_a_reload_keeps_the_draft_its_fills_its_caret_and_its_history(editor, page):
    editor.run("Fill blanks", "My {own|first} words.")
    filled, fills = editor.text, editor.marks("fill")
    editor.select(1, 2)
    page.reload()
    editor.area.wait_for()
    assert (editor.text, editor.marks("fill"), editor.selection) == (filled, fills, (1, 2))
    editor.press("Undo")
    assert editor.text == "My {own|first} words."


def test_two_tabs_share_the_draft_and_closing_one_stops_its_writing(editor, editor_of, page, site, endless, until):
    editor.write("First")
    other = editor_of(page.context.new_page())
    other.page.goto(site.url)
    expect(other.area).to_have_text("First")
    start_writing(other, "Second")
    assert not endless.closed
    other.page.close()
    until(lambda: endless.closed)
    expect(editor.area).to_contain_text("Second on on")


def test_a_browser_that_cannot_store_the_draft_says_so(editor, page):
    page.evaluate("() => { window.setItem = Storage.prototype.setItem; Storage.prototype.setItem = null; }")
    try:
        editor.select(0)
        editor.keys.type("x")
        expect(page.locator(".hy-saved")).to_contain_text("a reload would lose it")
    finally:
        page.evaluate("() => { Storage.prototype.setItem = window.setItem; }")


@both_windows
def test_typing_and_writing_share_one_history(editor, endless):
    start_writing(editor)
    editor.press("Stop")
    written = editor.text
    editor.keys.insert_text(" and mine")
    editor.press("Undo")
    assert editor.text == written
    editor.keys.press("Control+z")
    assert (editor.text, editor.marks("written")) == ("Go", [])
    editor.keys.press("Control+Shift+Z")
    editor.press("Redo")
    assert (editor.text, editor.marks("written")) == (f"{written} and mine", [written.removeprefix("Go")])


@both_windows
def test_one_undo_brings_back_a_draft_that_an_example_replaced(editor, endless):
    start_writing(editor)
    editor.run("Choices")
    assert editor.text.startswith("Yesterday she") and editor.cards.locator(".hy-option").count() == 5
    expect(editor.status).to_contain_text("Undo brings back")
    editor.press("Undo")
    assert re.fullmatch("Go( on)+", editor.text)


def test_typing_keeps_the_fills_that_it_does_not_touch(editor):
    editor.run("Fill blanks", "{first|second} and {third|fourth}")
    fills = editor.marks("fill")
    editor.keys.press("Control+Home")
    editor.keys.type(f"{fills[0][0]} ")
    assert editor.marks("fill") == fills
    editor.keys.press("Control+End")
    editor.keys.press("Backspace")
    assert editor.marks("fill") == fills[:1]
    editor.press("Undo")
    assert editor.marks("fill") == fills


@both_windows
def test_typing_in_mid_text_lands_at_the_caret_and_stops_the_writing(editor, endless, until):
    start_writing(editor, "Wide")
    box = editor.view("view => view.coordsAtPos(1)")
    editor.page.mouse.click(box["left"], (box["top"] + box["bottom"]) / 2)
    so_far = editor.text
    expect(editor.area).to_contain_text(f"{so_far} on")
    editor.keys.type("x")
    until(lambda: endless.closed)
    assert re.fullmatch("Wxide( on)+", editor.text)
    editor.press("Undo")
    editor.press("Undo")
    assert editor.text == "Wide"


def test_a_paste_with_windows_line_ends_keeps_its_fills_in_place(editor):
    editor.select(0)
    editor.area.evaluate(
        """(area, text) => {
            const event = new ClipboardEvent("paste", { clipboardData: new DataTransfer(), bubbles: true });
            event.clipboardData.setData("text/plain", text);
            area.dispatchEvent(event);
        }""",
        "One\r\n\r\nIt {is|was}\r\nso {far|near}.",
    )
    editor.run("Fill blanks")
    assert editor.text == "One\n\nIt {}\nso {}.".format(*editor.marks("fill"))


def test_composing_with_an_ime_stops_the_writing_and_is_one_step(editor, page, endless, until):
    start_writing(editor)
    ime = page.context.new_cdp_session(page)
    for text in ("n", "に", "にほん"):
        ime.send("Input.imeSetComposition", {"text": text, "selectionStart": len(text), "selectionEnd": len(text)})
    until(lambda: endless.closed)
    ime.send("Input.insertText", {"text": "日本"})
    expect(editor.area).to_have_text(re.compile("^Go( on)+日本$"))
    editor.press("Undo")
    assert re.fullmatch("Go( on)+", editor.text)


def test_markup_stays_text(editor, page):
    editor.run("Fill blanks", HOSTILE + " {<i>a</i>|<u>b</u>}")
    assert editor.text in (f"{HOSTILE} <i>a</i>", f"{HOSTILE} <u>b</u>")
    expect(editor.area).to_have_text(editor.text)
    assert not page.locator("#editor").locator("script, img[src], i, u, strong").count()


# No wait is silent, and no result is stale


@both_windows
def test_a_list_is_marked_as_old_once_its_text_has_changed(editor):
    editor.run("Fill blanks", "Yesterday she {went|will go} home.")
    figures = editor.cards.locator("small")
    before = figures.all_text_contents()
    assert all(figure.endswith("%") for figure in before) and len(before) == 2
    editor.select(0, len("Yesterday"))
    editor.keys.insert_text("Tomorrow")
    expect(editor.cards).to_contain_text("out of date")
    expect(figures).to_have_text(["", ""])
    editor.run("Weigh alternatives")
    expect(figures).to_contain_text(["%", "%"])


@both_windows
def test_the_best_fill_comes_first_and_typing_or_choosing_ends_the_weighing(editor, gate, until):
    gate.holds = lambda request: (request.top or 0) > 2
    editor.write("It {is|was} so ___.")
    editor.press("Fill blanks")
    until(lambda: len(gate.calls) == 3)
    expect(editor.status).to_contain_text("Weighing")
    assert len(editor.marks("fill")) == 2 and editor.options(1) == editor.marks("fill")[1:]

    editor.cards.first.locator(".hy-option[aria-pressed=false]").click()
    until(lambda: len(gate.calls) == 6 and len(gate.ended) == 5)
    editor.keys.type("!")
    until(lambda: len(gate.ended) == 6)
    editor.settle()
    expect(editor.status).not_to_have_class(re.compile("hy-error"))
    expect(editor.button("Weigh alternatives", editor.cards.last)).to_be_visible()


def test_stop_ends_a_fill(editor, gate, until):
    gate.holds = lambda request: True
    editor.write("It is ___.")
    editor.press("Fill blanks")
    until(lambda: gate.calls)
    expect(editor.status).to_contain_text("Filling")
    editor.press("Stop")
    until(lambda: gate.ended)
    assert editor.text == "It is ___."


@both_windows
def test_the_toolbar_stays_put_through_a_double_tap_and_escape_stops(editor, page, endless, until):
    def places():
        return page.locator(".hy-toolbar button").evaluate_all("all => all.map(each => each.getBoundingClientRect())")

    editor.write(LONG + "Go")
    editor.button("Continue").scroll_into_view_if_needed()
    before = places()
    editor.button("Continue").dblclick()
    expect(editor.area).to_contain_text("Go on on")
    assert places() == before and len(endless.started) == 1
    for part in (editor.button("Stop"), editor.status, editor.area.locator(".hy-written")):
        expect(part).to_be_in_viewport()
    editor.area.blur()
    editor.keys.press("Escape")
    until(lambda: endless.closed)
    expect(editor.status).to_have_text("Stopped.")
    assert re.search("\nGo( on)+$", editor.text)


def test_mistakes_are_explained_in_the_screens_words_and_the_text_is_left_alone(editor):
    editor.run("Fill blanks", "Nothing to do.")
    expect(editor.status).to_contain_text("has no blank")
    editor.run("Fill blanks", "A {<b>|} here")
    expect(editor.status).to_contain_text("{<b>|} has an empty choice")
    editor.run("Fill blanks", "\ud800 ___")
    expect(editor.status).to_contain_text("broken character")
    with editor.settings(seed="lucky"):
        editor.run("Fill blanks", "It {is|was}.")
        assert len(editor.marks("fill")) == 1
        editor.run("Continue")
        expect(editor.status).to_contain_text("The seed in Settings must be a whole number")


def test_writing_stops_at_the_limit_and_a_longer_paste_is_kept_whole(editor, endless):
    text = (LONG * 2)[: limits.DRAFT - 7]
    editor.run("Continue", text)
    expect(editor.status).to_contain_text(f"past {limits.DRAFT:,} characters")
    assert editor.text == f"{text} on on"
    editor.keys.insert_text(" more")
    expect(editor.status).to_contain_text("4 over the limit")
    assert editor.text == f"{text} on on more"


def test_another_model_can_be_chosen_and_the_lists_are_then_old(editor, page, site):
    editor.run("Fill blanks", "It {is|was}.")
    t5, picker = site.shelf.names[1], page.get_by_label("Model", exact=True)
    picker.select_option(t5)
    try:
        expect(editor.cards).to_contain_text("out of date")
        editor.run("Fill blanks", "The ___ is run.")
        assert editor.text == site.shelf[t5].fill("The ___ is run.")[0].text
    finally:
        picker.select_option(site.shelf.names[0])


# The connection


@both_windows
def test_a_lost_connection_is_reported_and_costs_nothing(editor, page):
    editor.write("It {is|was}.")
    page.context.set_offline(True)
    try:
        editor.run("Fill blanks")
        expect(editor.status).to_contain_text("connection to the server was lost")
    finally:
        page.context.set_offline(False)
    editor.run("Fill blanks")
    assert editor.text in ("It is.", "It was.")


def test_a_stream_that_breaks_off_keeps_what_was_written(editor, page):
    page.route("**/hybrid/write", lambda route: route.fulfill(body='data: {"written": " on"}\n\ndata: {"wri'), times=1)
    editor.run("Continue", "Go")
    expect(editor.status).to_contain_text("connection to the server was lost")
    assert editor.text == "Go on"


def test_a_wait_in_the_queue_shows_and_so_does_a_full_one(editor, site, pairing, endless, until, monkeypatch):
    for tokens in range(1, limits.RUNNING + 1):  # like requests would share a batch
        editor.page.request.post(
            f"{site.url}gradio_api/call/generate", data={"data": ["Go", pairing, tokens, None, None]}
        )
    until(lambda: len(endless.started) == limits.RUNNING)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "WAITING", 0)
        editor.run("Fill blanks", "It {is|was}.")
        expect(editor.status).to_contain_text("queue is full")
    editor.press("Fill blanks")
    expect(editor.status).to_contain_text("number 1 in the queue")
    endless.release.set()
    editor.settle()
    assert len(editor.marks("fill")) == 1


def test_a_login_a_first_download_and_a_restart(visit, editor_of, serving, slow_download):
    """They share a test because each needs a server and a page of its own."""
    login = {"logins": [("ada", "secret")]}

    with ExitStack() as first_run, ExitStack() as visiting:
        site = first_run.enter_context(serving(slow_download.shelf, **login))
        assert slow_download.begun.wait(120), "the model starts loading before anyone visits"
        editor = editor_of(visiting.enter_context(visit(site.url, ready="input[type=password]")))
        editor.log_in("ada")
        editor.write("My {own|first} words.")
        expect(editor.status).to_contain_text("2 of 5 MB")
        slow_download.outcomes.put("broke off")
        expect(editor.status).to_contain_text("broke off")
        slow_download.outcomes.put(None)
        editor.run("Fill blanks")
        [fill], port = editor.marks("fill"), httpx.URL(site.url).port

        first_run.close()
        editor.run("Fill blanks")
        expect(editor.status).to_contain_text("connection to the server was lost")
        with serving(site.shelf, port=port, **login):
            editor.run("Fill blanks")
            expect(editor.status).to_contain_text("no longer logged in")
            editor.page.reload()
            editor.log_in("ada")
            assert editor.text == f"My {fill} words."
