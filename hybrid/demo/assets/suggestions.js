// Grey text at the caret. It is drawn in a layer over the text, so it moves no word and is no part of the draft.

import { make } from "./forms.js";
import { Job } from "./job.js";
import { EditorView, Prec, StateEffect, StateField, keymap, layer } from "./vendor/codemirror.js";

const TYPING_PAUSE = 120; // ms before the server is asked
const READING_PAUSE = 1000; // ms for which a suggestion must stand before a screen reader is told of it
const KEYS = "Tab accepts it, and Escape dismisses it.";
const CHIP_PADDING = 16; // px, as in the style sheet

const setSuggestion = StateEffect.define();

// The text that is suggested at the caret. Typing its first letters leaves the rest, and anything else removes it.
const suggestionField = StateField.define({
  create: () => "",
  update(text, { effects, changes, startState, newSelection }) {
    const given = effects.findLast((effect) => effect.is(setSuggestion));
    if (given) return given.value;
    const caret = startState.selection.main.head;
    let typed = 0;
    changes.iterChanges((from, to, _, __, inserted) => {
      const follows = from === caret && to === caret && text.startsWith(inserted.toString());
      typed += follows ? inserted.length : Infinity;
    });
    return newSelection.main.empty && newSelection.main.head === caret + typed ? text.slice(typed) : "";
  },
});

export class Suggestions {
  #asking;
  #telling;
  #keysTold = false;

  constructor(editor) {
    this.editor = editor;
    this.job = new Job(() => editor.draw(), { unasked: true });
    const takeWord = () => this.#take(this.text.match(/^\s*\S*/)[0]);
    this.extension = [
      suggestionField,
      layer({
        above: true,
        update: ({ state, startState }) => state.field(suggestionField) !== startState.field(suggestionField),
        markers: (view) => Ghost.at(view, () => this.#take(this.text)),
      }),
      // With no suggestion each of these keys does what it always does, so Tab leaves the editor.
      Prec.high(
        keymap.of([
          { key: "Tab", run: () => this.#take(this.text) },
          { key: "Mod-ArrowRight", run: takeWord },
          { mac: "Alt-ArrowRight", run: takeWord },
          { key: "Escape", run: () => this.dismiss() },
        ]),
      ),
      EditorView.updateListener.of((update) => this.#updated(update)),
      EditorView.domEventObservers({
        blur: () => this.dismiss(),
        compositionstart: () => this.dismiss(),
        compositionend: () => this.askSoon(),
      }),
    ];
  }

  get text() {
    return this.editor.view.state.field(suggestionField);
  }

  // Whether one was shown. None that is on its way will be.
  dismiss() {
    this.#cancel();
    if (!this.text) return false;
    this.editor.view.dispatch({ effects: setSuggestion.of("") });
    return true;
  }

  askSoon() {
    this.#cancel();
    this.#asking = setTimeout(() => this.#ask(), TYPING_PAUSE);
  }

  #cancel() {
    clearTimeout(this.#asking);
    clearTimeout(this.#telling);
    if (this.job.busy) this.job.end();
  }

  #updated({ docChanged, state, startState, transactions }) {
    if (!docChanged && state.selection.eq(startState.selection)) return;
    this.#cancel();
    const typed = transactions.some((each) => each.isUserEvent("input.type") || each.isUserEvent("input.complete"));
    if (typed && !this.text) this.askSoon();
  }

  // An IME has its own list at the caret, and its own use for Tab.
  #ask() {
    const { editor } = this;
    const { view } = editor;
    const { empty, head } = view.state.selection.main;
    const wanted = editor.switches.suggest && editor.isReady && !editor.job.busy && !editor.popup.list;
    if (!wanted || !empty || !view.hasFocus || view.compositionStarted) return;
    const [before, after] = [view.state.sliceDoc(0, head), view.state.sliceDoc(head)];
    if (!before.trim() || editor.blanks.some(({ kind, from, to }) => kind === "open" && from < head && head <= to)) return;
    const { doc } = view.state;
    this.job.run((ask) =>
      ask("complete", { model: editor.model.value, before, after }, ({ suggestion }) => {
        if (suggestion && view.state.doc === doc && !editor.popup.list) this.#show(suggestion);
      }),
    );
  }

  #show(text) {
    const { view } = this.editor;
    view.dispatch({ effects: setSuggestion.of(text) });
    clearTimeout(this.#telling); // a suggestion grows word by word
    this.#telling = setTimeout(() => {
      const { head } = view.state.selection.main;
      const begun = view.state.sliceDoc(Math.max(head - 40, 0), head).match(/\S*$/)[0];
      const words = (/^\s/.test(text) ? text : begun + text).trim();
      view.dispatch({ effects: EditorView.announce.of(`Suggestion: ${words}.${this.#keysTold ? "" : ` ${KEYS}`}`) });
      this.#keysTold = true;
    }, READING_PAUSE);
  }

  #take(text) {
    if (!text) return false;
    const { view } = this.editor;
    view.dispatch({ ...view.state.replaceSelection(text), userEvent: "input.complete", scrollIntoView: true });
    return true;
  }
}

// The suggestion as it is drawn: on the caret's line if the rest of that has room, and otherwise as a chip under it.
class Ghost {
  static at(view, take) {
    const { state, scrollDOM, contentDOM } = view;
    const [text, { head }] = [state.field(suggestionField), state.selection.main];
    const caret = text && view.coordsAtPos(head, -1);
    if (!caret) return [];
    const [sheet, style] = [scrollDOM.getBoundingClientRect(), getComputedStyle(contentDOM)];
    const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${style.fontSize} ${style.fontFamily}` });
    const [x, y, width] = [caret.left - sheet.left, caret.top - sheet.top + scrollDOM.scrollTop, ruler.measureText(text).width];
    const inline = !state.sliceDoc(head, state.doc.lineAt(head).to).trim() && x + width < scrollDOM.clientWidth;
    const left = inline ? x : Math.max(0, Math.min(x, scrollDOM.clientWidth - width - 2 * CHIP_PADDING));
    const height = caret.bottom - caret.top;
    const place = `left: ${left}px; top: ${inline ? y : y + height}px; line-height: ${height}px; max-width: ${scrollDOM.clientWidth}px`;
    return [Object.assign(new Ghost(), { text, inline, place, take })];
  }

  eq({ text, place }) {
    return text === this.text && place === this.place;
  }

  draw() {
    const node = make("span", { class: `hy-suggestion${this.inline ? "" : " hy-below"}`, style: this.place }, this.text);
    node.onmousedown = (event) => {
      event.preventDefault(); // the focus, and a phone's keyboard, stay where they are
      this.take();
    };
    return node;
  }
}
