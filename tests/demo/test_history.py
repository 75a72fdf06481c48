"""Whatever the editor has shown can be reached again, until the draft is deleted."""

import json
import random
from itertools import count
from pathlib import Path

import pytest
from playwright.sync_api import expect

RELEASED = Path(__file__).parents[1] / "released"
STORED = "localStorage.getItem('hybrid-draft')"
SHOWN = """view => [
    view.state.doc.toString(),
    [...view.contentDOM.querySelectorAll("mark")].map((mark) => `${mark.className} ${mark.textContent}`).join("|"),
]"""
# Press Redo, and then Undo, until each greys out. Then go back to the start.
VERSIONS = f"""view => {{
    const [undo, redo] = ["undo", "redo"].map((name) => document.querySelector(`[data-action=${{name}}]`));
    const [versions, shown] = [[], {SHOWN}];
    let ahead = 0;
    for (; redo.ariaDisabled === "false"; ahead++) redo.click();
    for (versions.push(shown(view)); undo.ariaDisabled === "false"; versions.push(shown(view))) undo.click();
    for (let step = 1; step < versions.length - ahead; step++) redo.click();
    return versions.reverse();
}}"""
# While `asleep`, a tab hears nothing of the others, as when the browser has frozen it.
SLEEPY = """for (const name of ["storage", "focus"])
    addEventListener(name, (event) => window.asleep && event.stopImmediatePropagation(), true);"""


def texts(editor):
    return [text for text, _ in editor.view(VERSIONS)]


def reload(editor):
    editor.page.reload()
    editor.area.wait_for()


@pytest.fixture(scope="module")
def second_tab(page, site, editor_of):
    other = editor_of(page.context.new_page())
    other.page.add_init_script(SLEEPY)
    other.page.goto(site.url)
    other.area.wait_for()
    yield other
    other.page.close()


@pytest.fixture
def other(second_tab, editor, until):
    until(lambda: second_tab.page.evaluate(STORED) == editor.page.evaluate(STORED) and not second_tab.text)
    return second_tab


class Visitor:
    """Acts at random in two tabs. Each word that it types is new, so no text is reached by chance."""

    def __init__(self, seed, tabs, until):
        self.random, self.tabs, self.until = random.Random(seed), tabs, until
        self.words = (f" w{number}x" for number in count())
        self.seen, self.seen_while_typing, self.log = set(), set(), []

    def act(self, name):
        tab = self.random.choice(self.tabs)
        self.log.append((name, self.tabs.index(tab)))
        getattr(self, name)(tab)
        tab.settle()
        if name in ("type", "type_over", "erase", "type_in_both"):
            self.seen_while_typing.add(tab.text)
        elif name in ("paste", "fill", "choose", "write", "clear"):
            self.seen.add(tuple(tab.view(SHOWN)))
        self.until(lambda: len({(each.page.evaluate(STORED), each.text) for each in self.tabs}) == 1)

    def check(self):
        versions = {tuple(each) for each in self.tabs[0].view(VERSIONS)}
        assert self.seen <= versions | {("", "")}, self.log
        for typed in self.seen_while_typing:  # keystrokes in a row are one step, so a version may have more
            assert any(_is_subsequence(typed, text) for text, _ in versions), (typed, self.log)

    def type(self, tab):
        tab.area.focus()
        tab.keys.insert_text(next(self.words))

    def type_over(self, tab):
        tab.select(*sorted(self.random.randint(0, len(tab.text)) for _ in range(2)))
        self.type(tab)

    def erase(self, tab):
        self.type(tab)
        self.seen_while_typing.add(tab.text)
        for _ in range(self.random.randint(1, 5)):
            tab.keys.press("Backspace")

    def type_in_both(self, _):
        awake, asleep = self.tabs
        asleep.page.evaluate("window.asleep = true")
        for tab in awake, asleep:
            self.type(tab)
            self.seen_while_typing.add(tab.text)
        asleep.page.evaluate("window.asleep = false; dispatchEvent(new Event('focus'))")

    def paste(self, tab):
        tab.write(f"{next(self.words)} {{is|was}} {{so|not}}.\n")

    def fill(self, tab):
        tab.write(f"{tab.text[:40].replace('{', '')}{next(self.words)} {{is|was}} {{so|not}}.")
        self.seen.add(tuple(tab.view(SHOWN)))
        tab.press("Fill blanks")

    def choose(self, tab):
        self.fill(tab)
        tab.settle()
        self.seen.add(tuple(tab.view(SHOWN)))
        tab.open("fill", -1)
        tab.popup.locator("[role=option]:not([aria-current])").first.click()

    def write(self, tab):
        self.paste(tab)
        self.seen.add(tuple(tab.view(SHOWN)))
        tab.keys.insert_text(next(self.words))
        tab.run("Continue")

    def clear(self, tab):
        tab.button("Clear").dispatch_event("click")

    def undo(self, tab):
        for _ in range(self.random.randint(1, 6)):
            tab.keys.press("Control+z")

    def redo(self, tab):
        for _ in range(self.random.randint(1, 3)):
            tab.keys.press("Control+y")

    def reload(self, tab):
        before = tab.view(SHOWN)
        reload(tab)
        assert tab.view(SHOWN) == before


def _is_subsequence(part, whole):
    rest = iter(whole)
    return all(character in rest for character in part)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_whatever_was_shown_can_be_reached_again(editor, other, until, seed):
    visitor = Visitor(seed, [editor, other], until)
    actions = ["type", "type_over", "erase", "type_in_both", "paste", "fill", "choose", "write", "clear", "redo"] * 2
    actions += ["undo"] * 8 + ["reload"]
    visitor.random.shuffle(actions)
    for name in actions:
        visitor.act(name)
    visitor.check()


def test_clear_is_a_step_like_any_other_in_every_tab(editor, other):
    editor.write("A letter.")
    expect(other.area).to_have_text("A letter.")
    other.press("Clear")
    other.area.focus()
    other.keys.insert_text("An email.")
    expect(editor.area).to_have_text("An email.")
    assert texts(editor) == ["", "A letter.", "", "An email."]


def test_after_typing_undo_goes_back_and_then_through_what_was_undone(editor):
    for text in "One.", "Two.", "Three.":
        editor.write(text)
    editor.press("Undo")
    editor.press("Undo")
    editor.keys.type("!")
    assert texts(editor) == ["", "One.", "Two.", "Three.", "One.", "One.!"]


def test_the_history_has_no_last_step_and_the_browsers_own_undo_works(editor):
    editor.view("""view => {
        const steps = [];
        while (steps.length < 600) steps.push((steps.at(-1) ?? view).state.update({changes: {from: 0, insert: "x"}}));
        view.dispatch(steps);
    }""")
    assert len(json.loads(editor.page.evaluate(STORED))["history"]["done"]) == 600
    editor.area.evaluate("area => area.dispatchEvent(new InputEvent('beforeinput', {inputType: 'historyUndo'}))")
    assert editor.text == "x" * 599


def test_a_click_in_another_tab_does_not_stop_the_writing_but_typing_there_does(editor, other, endless):
    editor.write("Go")
    editor.press("Continue")
    expect(other.area).to_contain_text("Go on")
    other.select(1)
    expect(editor.area).to_contain_text(f"{other.text} on on")
    other.keys.insert_text("!")
    expect(editor.status).to_contain_text("nother tab changed the draft")


def test_delete_asks_first_and_then_leaves_nothing_in_any_tab(editor, other):
    editor.write("A secret.")
    editor.press("Clear")
    editor.write("Another secret.")
    editor.press("Delete draft and history")
    editor.keys.press("Enter")  # the harmless button has the focus
    expect(other.area).to_have_text("Another secret.")

    other.page.evaluate("window.asleep = true")
    editor.press("Delete draft and history")
    editor.press("Delete")
    other.page.wait_for_function(f"!{STORED}.includes('secret')")
    other.page.evaluate("window.asleep = false")
    other.press("Undo")  # on the draft that it still holds
    for tab in editor, other:
        assert texts(tab) == [""] and "secret" not in tab.page.evaluate(
            "JSON.stringify([localStorage, sessionStorage])"
        )


def test_with_full_storage_the_text_is_kept_and_the_page_says_what_is_not(editor, page):
    for letter in "abcd":
        editor.write(letter * 5000)
    page.evaluate("""() => {
        for (let size = 2 ** 23, filler = ""; size > 500; size /= 2) {
            try { localStorage.setItem("filler", filler + "x".repeat(size)); filler += "x".repeat(size) } catch {}
        }
    }""")
    try:
        editor.write("e" * 5000)
        expect(page.locator(".hy-unsaved")).to_contain_text("storage is full")
        assert json.loads(page.evaluate(STORED))["doc"] == "e" * 5000
        assert texts(editor) == ["", *(letter * 5000 for letter in "abcde")]
    finally:
        page.evaluate("localStorage.removeItem('filler')")


@pytest.mark.parametrize("file", sorted(RELEASED.glob("*/draft.json")), ids=lambda file: file.parent.name)
def test_a_released_demos_draft_opens_whole(visit, site, editor_of, script, file):
    """The file has what that release stored, and what it showed: then, and at each press of Undo and Redo."""
    draft = json.loads(file.read_bytes())
    with visit(site.url, stored={"hybrid-draft": draft["stored"]}) as page:
        editor = editor_of(page)
        assert (editor.text, list(editor.selection)) == (draft["text"], draft["selection"])
        assert {kind: editor.marks(kind) for kind in draft["marks"]} == draft["marks"]
        assert texts(editor) == draft["versions"]
        marks = json.loads(draft["stored"])["marks"]
        for kind in "fill", "kept":  # a choice among the visitor's own words still offers those
            first = next(mark for mark in marks if mark["kind"] == kind)
            assert first.get("original", draft["marks"][kind][0]) in editor.open(kind)
            editor.keys.press("Escape")


@pytest.mark.slow
def test_each_login_has_its_own_draft_and_the_first_gets_a_released_one(visit, serving, site, editor_of):
    draft = json.loads((RELEASED / "0.1.0/draft.json").read_bytes())
    with (
        serving(site.shelf, logins=[("ada", "secret"), ("bo", "secret")]) as shared,
        visit(shared.url, "input[type=password]", {"hybrid-draft": draft["stored"]}) as page,
    ):
        editor, scored = editor_of(page), page.locator("#hy-score-text")
        editor.log_in("ada")
        assert texts(editor) == draft["versions"]
        scored.evaluate("box => { box.value = 'Private.'; box.dispatchEvent(new Event('input', {bubbles: true})) }")
        page.get_by_text("Log out ada").click()
        editor.log_in("bo")
        assert not set(texts(editor)) & set(draft["versions"]) and scored.input_value() != "Private."
        editor.write("Another's.")
        page.get_by_text("Log out bo").click()
        editor.log_in("ada")
        assert texts(editor) == draft["versions"]
