"""Compare, Score, Denoise and Kernels in a browser, and the whole page's accessibility."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from hybrid.demo import Shelf
from hybrid.serve import limits

HOSTILE = "<script>alert(1)</script> **bold** <img src=x onerror=alert(2)> ${alert(3)} {{x}} &amp;"
OUTDATED = re.compile("hy-outdated")
both_windows = pytest.mark.usefixtures("each_window")


class Tab:
    def __init__(self, page, name):
        page.get_by_role("tab", name=name).click()
        self.panel = page.locator(f"#{name.lower()}")
        self.status, self.result = self.panel.locator(".hy-status"), self.panel.locator(".hy-result")
        self.text, self.button = self.panel.locator("textarea"), self.panel.locator(".hy-primary")

    def settle(self):
        expect(self.panel.locator("[aria-busy=true]")).to_have_count(0)

    def run(self, text):
        self.text.fill(text)
        self.button.click()
        self.settle()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_compare_asks_before_it_downloads_or_loads_the_peer(page, site, pairing, tiny, monkeypatch):
    monkeypatch.setattr(site.page, "models", shelf := Shelf([pairing], tiny("bart"), device="cpu"))
    tab = Tab(page, "Compare")
    with monkeypatch.context() as patch:
        patch.setattr(shelf, "is_downloaded", lambda name: False)
        patch.setattr(shelf, "download_size", lambda name: 558_000_000)
        tab.run("It is ___.")
        expect(tab.result.get_by_role("button")).to_have_text(re.compile(r"^Download .* \(558 MB\)"))
    tab.run("It is ___.")
    assert not shelf.is_loaded(shelf.peer)
    tab.result.get_by_role("button", name="Load").click()
    expect(tab.result.locator("h2").nth(2)).to_have_text("Encoder-decoder")
    expect(tab.result.get_by_role("button")).to_have_count(0)
    tab.settle()


@both_windows
def test_compare_shows_three_models_and_says_why_the_encoder_cannot_write(page, site):
    assert site.shelf[site.shelf.peer]
    tab = Tab(page, "Compare")
    tab.run(HOSTILE + " is ___.")
    entries = tab.result.locator(".hy-entry")
    expect(entries.locator("h2")).to_have_text(["Bare encoder", "Pairing", "Encoder-decoder"])
    expect(entries.first).to_contain_text("so it can't write")
    assert [entry.locator(".hy-fill").count() for entry in entries.all()] == [1, 1, 1]
    assert [entry.locator(".hy-written").count() for entry in entries.all()][:2] == [0, 1]
    assert all(text.startswith(HOSTILE) for text in entries.locator(".hy-passage").all_text_contents())
    assert fits(page) and "has no blank" not in tab.result.text_content()
    tab.run("It is")
    expect(tab.result).to_contain_text("This text has no blank")


def test_changing_the_text_cancels_a_comparison_and_marks_it_as_old(page, endless, until):
    tab = Tab(page, "Compare")
    tab.text.fill("Go")
    tab.button.click()
    expect(tab.result).to_contain_text("Go on on")
    tab.text.press("!")
    until(lambda: endless.closed)
    expect(tab.status).to_contain_text("out of date")
    expect(tab.result).to_have_class(OUTDATED)


@both_windows
def test_score_colours_whole_words_and_refuses_a_long_text(page, site, pairing):
    tab, text = Tab(page, "Score"), f"{HOSTILE} 🙂 unquestionably incomprehensible"
    tab.run(text)
    expected = site.shelf[pairing].score(text, whole_words=True)
    expect(tab.result).to_contain_text(f"{expected.logprob:.1f} nats")
    words = tab.result.locator(".hy-word")
    assert words.evaluate_all("words => words.map(word => word.getClientRects().length)") == [1] * len(expected.words)
    assert fits(page) and "\ufffd" not in tab.result.inner_html()
    assert tab.result.locator(".hy-scored").text_content() == text
    assert not tab.result.locator("script, img, strong").count()
    tab.run("x" * (limits.SHORT_TEXT + 1))
    expect(tab.status).to_contain_text(f"the limit here is {limits.SHORT_TEXT}")


def test_score_underlines_what_proofread_finds_and_puts_the_fix_in(page, script):
    script.slips = {"too": "to"}
    tab = Tab(page, "Score")
    tab.run("🙂 too 2")
    expect(tab.result.locator(".hy-slip")).to_have_text("too")
    tab.result.get_by_role("button", name="Change “too” to “to”").click()
    expect(tab.result).to_contain_text("No word looks like a slip")
    expect(tab.text).to_have_value("🙂 to 2")
    tab.text.press("Control+z")
    expect(tab.text).to_have_value("🙂 too 2")


@both_windows
def test_denoise_follows_its_controls_and_reconstructs(page):
    tab, text = Tab(page, "Denoise"), "A <b>class</b> is made when its statement is run."
    page.get_by_label("Causal (GPT)").check()
    tab.text.fill(text)
    expect(tab.result.locator(".hy-target")).to_contain_text(text)
    expect(page.get_by_label("Share hidden")).to_be_disabled()

    page.get_by_label("Spans (T5)").check()
    page.get_by_label("Share hidden").fill("0.15")
    tab.run(text)
    expect(tab.result.locator(".hy-fill").first).to_be_visible()
    hidden = tab.result.locator(".hy-target .hy-hidden-token")
    few = len("".join(hidden.all_text_contents()))
    page.get_by_label("Share hidden").fill("0.6")
    expect(tab.result.locator(".hy-fill")).to_have_count(0)
    assert len("".join(hidden.all_text_contents())) > few

    page.get_by_label("Detection (ELECTRA)").check()
    expect(tab.result.locator(".hy-target .hy-replaced-token").first).to_be_visible()
    assert fits(page) and "<mask>" not in tab.result.text_content()


@pytest.mark.parametrize("how", ["Stop", "Causal (GPT)"])
def test_a_reconstruction_ends_on_stop_or_a_new_objective(page, gate, until, how):
    gate.holds = lambda request: True
    tab = Tab(page, "Denoise")
    page.get_by_label("Spans (T5)").check()
    tab.text.fill("A class is made when it is run.")
    tab.button.click()
    until(lambda: gate.calls)
    tab.panel.get_by_text(how, exact=True).click()
    until(lambda: gate.ended)
    tab.settle()
    expect(tab.result).to_contain_text("Runs of tokens" if how == "Stop" else "Nothing is damaged")
    expect(tab.result).not_to_contain_text("reconstruction")


def test_an_empty_text_leaves_no_picture_that_looks_current(page):
    tab = Tab(page, "Denoise")
    tab.text.fill("")
    expect(tab.status).to_contain_text("The text is empty")
    expect(tab.result).to_have_class(OUTDATED)
    tab.text.fill("A class is made.")
    expect(tab.result).not_to_have_class(OUTDATED)


@both_windows
def test_kernels_draws_tiles_and_each_record_with_its_verdict(page):
    tab = Tab(page, "Kernels")
    tiles, record = tab.result.all()
    page.get_by_label("Causal", exact=True).check()
    # 1,024 tokens in tiles of 32: the diagonal is partial, and half of the rest is skipped.
    expect(tiles).to_contain_text("32 (3%) partial")
    expect(tiles).to_contain_text("496 (48%) skipped")

    page.get_by_label("Record").select_option(index=0)
    expect(record).to_contain_text("Loom 100")
    expect(record.locator(".hy-finding")).to_contain_text(["2.00× faster than the best peer (SDPA)", "1.25× slower"])
    expect(record).to_contain_text("ran out of <memory>")
    assert fits(page) and "no record from a GPU" not in tab.panel.text_content()
    page.get_by_label("Record").select_option(index=1)
    expect(record).to_contain_text("Abacus 9")
    expect(record).to_contain_text("No Triton kernel was timed")


def test_the_tabs_texts_and_controls_survive_a_reload(page):
    Tab(page, "Kernels")
    page.get_by_label("Length, in tokens").fill("512")
    tab = Tab(page, "Score")
    tab.text.fill("My own words.")
    page.reload()
    expect(tab.text).to_be_visible()
    expect(tab.text).to_have_value("My own words.")
    expect(page.get_by_label("Length, in tokens")).to_have_value("512")


def test_no_tab_has_a_serious_accessibility_fault_in_light_or_dark(page, helping, script):
    def faults():
        found = []
        for _ in ("light", "dark"):
            page.wait_for_function("document.getAnimations().length === 0")
            for each in Axe().run(page).response["violations"]:
                if each["impact"] in ("serious", "critical"):
                    found += [(each["id"], node["html"], node["failureSummary"]) for node in each["nodes"]]
            page.evaluate("document.body.classList.toggle('dark')")
        return found

    editor, script.slips, script.suggestions, script.sentences = (
        helping,
        {"sew": "so"},
        {"beauti": "ful"},
        [" it ends."],
    )
    editor.run("Fill blanks", "It {is|was} sew ___, and")
    editor.open("fill")
    editor.choices.last.click()
    editor.settle()
    editor.keys.press("Control+End")
    editor.run("Continue")
    editor.press("Insert blank")
    editor.keys.insert_text(" A beauti")
    expect(editor.grey).to_be_visible()
    expect(editor.slips).to_be_visible()
    assert faults() == []
    editor.open("fill")
    assert faults() == []
    editor.press("Menu")
    page.get_by_text("Settings", exact=True).click()
    assert faults() == []
    editor.keys.press("Escape")
    for name in ("Compare", "Score", "Denoise"):
        Tab(page, name).run("A class is ___ when it is run.")
        assert faults() == [], name
    for name in "Kernels", "API":
        expect(Tab(page, name).result.locator(".hy-card").first).to_be_visible()
        assert faults() == [], name
