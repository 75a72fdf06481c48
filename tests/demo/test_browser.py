"""The page in Chromium. Most tests share one page, since loading it takes longer than any of them."""

import re

import pytest
from playwright.sync_api import expect

from hybrid.demo import limits

HOSTILE = "<script>alert(1)</script> **bold** <img src=x onerror=alert(2)> ${alert(3)} {{x}} &amp;"


@pytest.fixture(scope="module")
def page(visit, site):
    with visit(site.url) as page:
        yield page


@pytest.fixture
def editor(page):
    return Editor(page)


class Editor:
    def __init__(self, page):
        page.get_by_role("tab", name="Fill and generate").click()
        self.page, self.area = page, page.get_by_label("Your text")
        self.status, self.blanks = page.locator(".hy-status"), page.locator(".hy-blank")

    def press(self, name):
        self.page.locator("#editor").get_by_role("button", name=name, exact=True).click()

    def settle(self):
        expect(self.page.locator(".hy-editor")).to_have_attribute("aria-busy", "false")

    def run(self, name, text):
        self.area.fill(text)
        self.press(name)
        self.settle()

    def marks(self, kind):
        return self.page.locator(f".hy-backdrop .hy-{kind}").all_text_contents()


def reveal(opener, control):
    """Gradio resets the controls of a tab or an accordion one frame after it first shows them, so wait that out."""
    opener.click()
    control.wait_for()
    control.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return control


def submit(page, tab, label, text, button=None):
    reveal(page.get_by_role("tab", name=tab), page.get_by_label(label)).fill(text)
    page.get_by_role("button", name=button or tab, exact=True).click()


def test_fills_appear_in_place_and_choosing_one_refills_the_other(editor, site, pairing):
    model, text = site.shelf[pairing], "The ___ of a  class\nis ___."
    editor.run("Fill blanks", text)
    best = model.fill(text)[0]
    assert (editor.area.input_value(), editor.marks("fill")) == (best.text, best.blanks)

    option = editor.blanks.first.locator(".hy-option[aria-pressed=false]").first
    expect(option.locator("small")).to_contain_text("%")
    chosen = option.locator("span").text_content()
    option.click()
    editor.settle()
    refilled = model.fill(text.replace("___", chosen, 1))[0]
    assert (editor.marks("kept"), editor.marks("fill")) == ([chosen], refilled.blanks)
    assert editor.area.input_value() == refilled.text

    editor.press("Release")
    editor.settle()
    assert editor.marks("fill") == best.blanks


def test_typing_keeps_the_fills_that_it_does_not_touch_and_undo_brings_blanks_back(editor):
    editor.run("Fill blanks", "{first|second} and {third|fourth}")
    assert sorted(editor.blanks.first.locator(".hy-option span").all_text_contents()) == ["first", "second"]
    fills = editor.marks("fill")
    editor.area.press("Control+Home")
    editor.area.press_sequentially(f"{fills[0][0]} ")
    assert editor.marks("fill") == fills
    editor.area.press("Control+End")
    editor.area.press("Backspace")
    assert editor.marks("fill") == fills[:1]
    editor.press("Undo")
    expect(editor.area).to_have_value("{first|second} and {third|fourth}")


def test_a_blank_is_inserted_at_the_caret_or_over_the_selection(editor):
    editor.area.fill("one two")
    editor.press("Insert blank")
    editor.area.evaluate("area => area.setSelectionRange(0, 3)")
    editor.press("Insert blank")
    assert (editor.area.input_value(), editor.marks("open")) == ("___ two ___", ["___", "___"])


def test_continue_writes_what_the_model_does_with_the_settings(editor, page, site, pairing):
    reveal(page.get_by_role("button", name="Settings").first, page.get_by_label("Seed")).fill("7")
    page.get_by_label("number input for Continuation").fill("10")
    editor.run("Continue", "A class is")
    written = site.shelf[pairing].generate("A class is", seed=7, max_tokens=10)
    assert (editor.area.input_value(), editor.marks("written")) == ("A class is" + written, [written])


def test_stop_ends_the_writing_and_keeps_what_was_written(editor, endless, until):
    editor.area.fill("Go")
    editor.press("Continue")
    expect(editor.area).to_have_value(re.compile("^Go on on"))
    editor.press("Stop")
    stopped = editor.area.input_value()
    until(lambda: endless.closed)
    editor.settle()
    assert editor.area.input_value() == stopped
    editor.run("Fill blanks", "Then ___.")
    assert len(editor.marks("fill")) == 1


def test_stop_ends_a_fill(editor, site, pairing, monkeypatch, until):
    fill, ended = site.shelf[pairing].fill, []

    def for_ever(text, **settings):
        try:
            while True:
                fill(text, **settings)
        finally:
            ended.append(text)

    monkeypatch.setattr(site.shelf[pairing], "fill", for_ever)
    editor.area.fill("It is ___.")
    editor.press("Fill blanks")
    expect(editor.status).to_contain_text("Filling")
    editor.press("Stop")
    until(lambda: ended)
    editor.settle()
    assert editor.area.input_value() == "It is ___."


def test_typing_while_the_model_writes_stops_it(editor, endless, until):
    editor.area.fill("Go")
    editor.press("Continue")
    expect(editor.area).to_have_value(re.compile("^Go on"))
    editor.area.press("!")
    until(lambda: endless.closed)
    editor.settle()
    assert editor.area.input_value().count("!") == 1


def test_an_example_replaces_a_text_that_is_being_written(editor, endless):
    editor.area.fill("Go")
    editor.press("Continue")
    expect(editor.area).to_have_value(re.compile("^Go on"))
    editor.press("Choices")
    expect(editor.blanks.locator(".hy-option")).to_have_count(5)
    editor.settle()
    assert editor.area.input_value().startswith("Yesterday she")
    expect(editor.status).not_to_have_class(re.compile("hy-error"))


def test_closing_the_tab_stops_the_writing(visit, site, endless, until):
    with visit(site.url) as page:
        editor = Editor(page)
        editor.area.fill("Go")
        editor.press("Continue")
        expect(editor.area).to_have_value(re.compile("^Go on"))
        assert not endless.closed
    until(lambda: endless.closed)


def test_mistakes_are_explained_and_the_text_is_left_alone(editor):
    editor.run("Fill blanks", "Nothing to do.")
    expect(editor.status).to_contain_text("has no blank")
    editor.run("Fill blanks", "A {<b>|} here")
    expect(editor.status).to_contain_text("{<b>|} has an empty choice")
    editor.area.fill("x" * (limits.TEXT + 1))
    expect(editor.status).to_contain_text(f"{limits.TEXT:,} characters")
    assert len(editor.area.input_value()) == limits.TEXT + 1


def test_the_editor_recovers_from_a_full_queue_and_from_a_broken_character(editor, site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(site.page._queue, "max_size", 0)
        editor.run("Fill blanks", "It is ___.")
        expect(editor.status).to_contain_text("may be full")
    editor.area.evaluate("area => { area.value = '\\ud800 ___'; area.dispatchEvent(new Event('input')); }")
    editor.press("Fill blanks")
    expect(editor.page.locator("#editor")).to_contain_text("broken character")
    editor.run("Fill blanks", "It is ___.")
    assert len(editor.marks("fill")) == 1


def test_markup_stays_text_in_the_editor(editor):
    editor.run("Fill blanks", HOSTILE + " {<i>a</i>|<u>b</u>}")
    assert editor.area.input_value() in (f"{HOSTILE} <i>a</i>", f"{HOSTILE} <u>b</u>")
    expect(editor.page.locator(".hy-backdrop")).to_have_text(editor.area.input_value())
    assert not editor.page.locator("#editor").locator("script, img, i, u, strong").count()


def test_compare_shows_three_models_and_only_the_encoder_cannot_write(page):
    submit(page, "Compare", "Text to compare", HOSTILE + " is ___.")
    entries = page.locator("#comparison .hy-entry")
    expect(entries.locator("h3")).to_have_text(["Bare encoder", "Pairing", "Encoder-decoder"])
    expect(page.locator("#comparison .hy-working")).to_have_count(0)
    assert [entry.locator(".hy-fill").count() for entry in entries.all()] == [1, 1, 1]
    assert [entry.locator(".hy-written").count() for entry in entries.all()][:2] == [0, 1]
    assert all(text.startswith(HOSTILE) for text in entries.locator(".hy-passage").all_text_contents())


def test_compare_names_a_download_and_waits_for_consent(page, site, monkeypatch):
    sizes, asked, loading = {site.shelf.peer: 558_000_000}, [], site.shelf.loading

    def download(name):
        asked.append(name)
        sizes.pop(name, None)
        return loading(name)

    monkeypatch.setattr(site.shelf, "download_size", lambda name: sizes.get(name, 0))
    monkeypatch.setattr(site.shelf, "loading", download)
    submit(page, "Compare", "Text to compare", "It is ___.")
    consent = page.get_by_role("button", name="558 MB")
    expect(consent).to_be_visible()
    assert site.shelf.peer not in asked
    consent.click()
    expect(page.locator("#comparison h3").nth(2)).to_have_text("Encoder-decoder")
    expect(consent).to_be_hidden()


def test_score_colours_every_word_and_refuses_a_long_text(page, site, pairing):
    submit(page, "Score", "Text to score", HOSTILE)
    score = site.shelf[pairing].score(HOSTILE, whole_words=True)
    expect(page.locator("#scores")).to_contain_text(f"{score.logprob:.1f} nats")
    expect(page.locator(".hy-word")).to_have_count(len(score.words))
    page.locator("#scores rt").evaluate_all("hints => hints.forEach(hint => hint.remove())")
    assert page.locator(".hy-scored").text_content() == HOSTILE
    assert not page.locator("#scores").locator("script, img, strong").count()
    submit(page, "Score", "Text to score", "x" * (limits.SHORT_TEXT + 1))
    expect(page.get_by_role("tabpanel").get_by_text(f"the limit here is {limits.SHORT_TEXT}")).to_be_visible()


def test_denoise_follows_its_controls_and_reconstructs(page):
    page.get_by_role("tab", name="Denoise").click()
    expect(page.locator(".hy-source")).to_be_visible()
    submit(page, "Denoise", "Text to damage", "A <b>class</b> is made when its statement is run.", "Reconstruct")
    expect(page.locator("#denoised .hy-fill").first).to_be_visible()
    hidden = page.locator(".hy-target .hy-hidden-token")
    few = len("".join(hidden.all_text_contents()))
    page.get_by_label("number input for Share hidden").fill("0.6")
    expect(page.locator("#denoised .hy-fill")).to_have_count(0)
    assert len("".join(hidden.all_text_contents())) > few
    page.get_by_label("Causal (GPT)").check()
    expect(page.locator(".hy-target")).to_contain_text("A <b>class</b> is made when its statement is run.")
    expect(page.get_by_label("number input for Share hidden")).to_be_disabled()


def test_another_model_can_be_chosen(editor, page, site):
    t5, picker = site.shelf.names[1], page.get_by_label("Model", exact=True)
    picker.click()
    page.get_by_role("option", name=t5).click()
    editor.run("Fill blanks", "The ___ is run.")
    assert editor.area.input_value() == site.shelf[t5].fill("The ___ is run.", top=5)[0].text
    picker.click()
    page.get_by_role("option", name=site.shelf.names[0]).click()


def test_kernels_draws_tiles_and_plots_a_record_with_its_hardware(page):
    causal = reveal(page.get_by_role("tab", name="Kernels"), page.get_by_label("Causal", exact=True))
    expect(page.locator("#plot")).to_contain_text("Abacus 9")
    page.wait_for_function("document.querySelector('#plot img').naturalWidth > 0")
    expect(page.get_by_text("no record from a GPU")).to_be_visible()
    causal.check()
    # 1,024 tokens in tiles of 32: the diagonal is partial, and half of the rest is skipped.
    expect(page.locator("#tiles")).to_contain_text("32 (3%) partial")
    expect(page.locator("#tiles")).to_contain_text("496 (48%) skipped")
