"""The editor in Chromium: fills, Continue, and keeping the draft."""

import re
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect

from hybrid.requests.writing import GenerateRequest
from hybrid.serve import limits
from hybrid.serve import models as served
from hybrid.storage import hub
from hybrid.storage.loading import hub_sources
from hybrid.storage.shipped import LARGE
from hybrid.writing import editing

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
def test_fills_appear_in_place_and_choosing_one_refills_the_other_in_the_same_step(editor, model):
    text = "The ___ of a  class is ___.\nSo."
    editor.run("Fill blanks", text)
    best = model.fill(text)[0]
    assert (editor.text, editor.marks("fill")) == (best.text, best.blanks)

    chosen = next(each for each in editor.open("fill") if each != best.blanks[0])
    editor.option(chosen).click()
    editor.settle()
    refilled = model.fill(text.replace("___", chosen, 1))[0]
    assert (editor.text, editor.marks("kept"), editor.marks("fill")) == (refilled.text, [chosen], refilled.blanks)
    editor.press("Undo")
    assert (editor.text, editor.marks("fill")) == (best.text, best.blanks)


def test_filling_a_new_blank_leaves_the_fills_of_other_sentences_and_one_action_accepts_them_all(editor, gate):
    expect(editor.button("Accept all")).to_be_hidden()
    editor.run("Fill blanks", "It is {so|not}.")
    first = editor.text
    editor.keys.insert_text(" So {it was|be it}.")
    editor.run("Fill blanks")
    assert next(call.text for call in gate.calls if "So" in call.text) == f"{first} So ___."
    text, fills = editor.text, editor.marks("fill")
    editor.press("Accept all")
    assert (editor.text, editor.area.locator("mark").count(), len(fills)) == (text, 0, 2)
    editor.press("Undo")
    assert editor.marks("fill") == fills


def test_continue_writes_the_models_next_sentence_with_the_settings(editor, model):
    with editor.settings(seed="7", temperature="1"):
        editor.run("Continue", "A class is")
    request = GenerateRequest(seed=7, temperature=1)
    written = "".join(
        each.text for each in editing.next_sentence(model.bundle, "A class is", "", request, limits.WINDOW)
    )
    assert editor.text == "A class is" + written and "".join(editor.marks("written")) == written.replace("\n", "")


@both_windows
def test_again_replaces_the_sentence_and_more_adds_one(editor, script):
    script.sentences = [" One 🙂.", " Two.", " Three."]
    editor.run("Continue", "Go.")
    expect(editor.option("Again")).to_be_in_viewport(ratio=1)
    editor.option("Again").dblclick()
    expect(editor.area).to_have_text("Go. Two.")
    editor.settle()
    editor.keys.press("ArrowDown")
    editor.keys.press("Enter")
    expect(editor.area).to_have_text("Go. Three.")
    editor.option("More").click()
    expect(editor.area).to_have_text("Go. Three. One 🙂.")
    expect(editor.option("More")).to_be_visible()
    editor.keys.press("Enter")  # with neither chosen, it is a line break
    assert editor.text == "Go. Three. One 🙂.\n" and [text for _, text in script.asked] == [*["Go."] * 3, "Go. Three."]
    for text in "Go. Three. One 🙂.", "Go. Three.", "Go. Two.":
        editor.press("Undo")
        assert editor.text == text


@pytest.mark.parametrize(
    ("before", "rest", "after"),
    [("🙂 I do", "n't", " know."), ("🙂 A 𝒸l", "𝒶ss", " is made."), ("In March and", "", " The board meets.")],
)
def test_continue_in_mid_text_splits_no_word(editor, before, rest, after):
    editor.write(before + rest + after)
    editor.select(len(before.encode("utf-16-le")) // 2)
    with editor.settings(seed="1"):
        editor.run("Continue")
    [written] = editor.marks("written")
    assert editor.text == before + rest + written + after and not (rest and written[0].isalnum())


def test_emphasis_stays_text(editor, script):
    script.rephrasings = {"very": ["most"]}
    editor.write("This is ___very important___: call {us|me}.")
    assert editor.marks("open") == ["{us|me}"]
    editor.select(len("This is ___ve"))
    editor.keys.press("Alt+Enter")
    editor.option("most").click()
    editor.run("Fill blanks")
    assert re.fullmatch(r"This is ___most important___: call (us|me)\.", editor.text)


def test_only_the_blanks_that_were_asked_for_are_filled(editor, gate):
    form = "Name: ______ Town: ___\nA class is"
    editor.write(form)
    [first, *_] = editor.open("open", 1)
    assert editor.text == form and gate.calls[-1].text.count("___") == 1
    editor.keys.press("Enter")
    assert editor.text == f"Name: ______ Town: {first}\nA class is"
    editor.keys.press("Control+End")
    with editor.settings(seed="7"):
        editor.run("Continue")
    assert editor.marks("open") == ["______"] and editor.marks("written")


def test_words_are_counted(editor, page):
    for text, count in ("", "0 words"), ("Go", "1 word"), ("It's a well-known ___ – 3 🙂\n日本語", "7 words"):
        editor.write(text)
        expect(page.locator(".hy-count")).to_have_text(count)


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
        expect(page.locator(".hy-unsaved")).to_contain_text("a reload would lose it")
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
    assert sorted(editor.open("fill")) == ["<i>a</i>", "<u>b</u>"]
    assert not page.locator("#editor").locator("script, img[src], i, u, strong").count()


# No wait is silent, and no result is stale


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
        return page.locator(".hy-toolbar .hy-button").evaluate_all(
            "all => all.map(each => each.getBoundingClientRect())"
        )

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


def test_another_model_can_be_chosen(editor, page, site):
    t5, picker = site.shelf.names[1], page.get_by_label("Model", exact=True)
    try:
        with page.expect_request(lambda request: request.url.endswith("/load") and t5 in request.post_data):
            picker.select_option(t5)
        editor.run("Fill blanks", "The ___ is run.")
        assert editor.text == site.shelf[t5].fill("The ___ is run.")[0].text
    finally:
        with page.expect_request("**/load"):
            picker.select_option(site.shelf.names[0])


def test_the_large_pairing_is_offered_and_loaded_only_after_its_size_is_agreed_to(editor, page, site, monkeypatch):
    """The hub is a mock, which has 2.5 GB of weights for each of the models that the pairing's manifest names."""
    loads, shelf = [], site.shelf
    monkeypatch.setattr(shelf, "on_request", [LARGE])
    monkeypatch.setattr(shelf, "loading", lambda name: iter(loads.append(name) or ()))
    for module in hub, served:
        monkeypatch.setattr(module, "cached_folder", lambda *_: None)
    monkeypatch.setattr(hub, "_listing", lambda *_: ("a" * 40, {"config.json": 0, "model.safetensors": 25 * 10**8}))
    page.reload()
    picker, dialog = page.get_by_label("Model", exact=True), page.locator("#hy-download")
    picker.select_option(LARGE)
    expect(dialog).to_contain_text("5,000 MB")
    assert all(name in dialog.text_content() for name, _ in hub_sources(LARGE))
    dialog.get_by_text("Cancel").click()
    expect(picker).to_have_value(shelf.names[0])
    assert LARGE not in loads
    picker.select_option(LARGE)
    with page.expect_response("**/load") as loaded:
        dialog.get_by_role("button", name="Download").click()
    assert LARGE in loaded.value.request.post_data
    with page.expect_request("**/load"):
        picker.select_option(shelf.names[0])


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
