// What the model does to the draft: fill blanks, weigh their alternatives, and write at the caret.
// A Writer serves one action of the visitor's, and all of its changes are one step of the undo history.

import { byWriter } from "./history.js";
import { marksField, moved, sameMarks, setMarks, withMark } from "./marks.js";

export const wordCharacter = /[\p{L}\p{N}\p{M}]/u;

export class Writer {
  touched = new Set(); // the ids of the blanks whose alternatives are to be listed
  atWork = null; // the toolbar's action, for as long as that is changing the text

  constructor(editor, ask) {
    this.editor = editor;
    this.ask = (action, inputs, onUpdate) => ask(action, { model: editor.model.value, ...inputs }, onUpdate);
  }

  get state() {
    return this.editor.view.state;
  }

  #dispatch(change) {
    this.editor.view.dispatch({ ...change, annotations: byWriter.of(this) });
  }

  replaceAll(text) {
    this.#dispatch({ changes: { from: 0, to: this.state.doc.length, insert: text }, selection: { anchor: text.length } });
  }

  // Put marked text from `from` to `to`, and give its end. A caret at `to` moves on with it.
  put(from, to, text, mark) {
    const { state } = this;
    const changes = state.changes(text === state.sliceDoc(from, to) ? [] : { from, to, insert: text });
    const end = from + state.toText(text).length;
    const marks = withMark(moved(state.field(marksField), changes), { ...mark, from, to: end });
    if (changes.empty && sameMarks(marks, state.field(marksField))) return end; // nothing to undo
    const effects = setMarks.of(marks);
    const followed = state.selection.main.empty && state.selection.main.head === to;
    this.#dispatch({ changes, effects, ...(followed && { selection: { anchor: end }, scrollIntoView: true }) });
    return end;
  }

  // Put `text` in a blank, and give the blank as it then is.
  place(blank, text, changes = {}) {
    const { id = Math.random().toString(36).slice(2), marker, original } = blank;
    this.touched.add(id);
    this.put(blank.from, blank.to, text, { id, kind: "fill", marker, original, ...changes });
    return this.editor.blanks.find((each) => each.id === id);
  }

  // The text before, between and after these blanks.
  pieces(blanks) {
    const starts = [0, ...blanks.map((blank) => blank.to)];
    return starts.map((start, index) => this.state.sliceDoc(start, blanks[index]?.from));
  }

  // They are searched jointly, and those that are `wanted` are put in the text.
  async fill(blanks, wanted = () => true) {
    if (!blanks.length) return;
    const inputs = { pieces: this.pieces(blanks), markers: blanks.map((blank) => blank.marker) };
    let shift = 0; // how far the fills so far have moved the blanks after them
    await this.ask("fill", inputs, ({ index, fill }) => {
      const blank = blanks[index];
      if (fill === undefined || !wanted(blank)) return;
      shift = this.place({ ...blank, from: blank.from + shift, to: blank.to + shift }, fill).to - blank.to;
    });
  }

  // List the alternatives of the touched blanks, where those are missing or out of date.
  async weigh() {
    const { editor } = this;
    for (const blank of editor.shownBlanks.filter((each) => this.touched.has(each.id) && !editor.listOf(each).fresh)) {
      const also = [blank.text, ...(blank.original ? [blank.original] : [])];
      const inputs = { pieces: this.pieces([blank]), marker: blank.marker, top: editor.settings.top, also };
      await this.ask("weigh", inputs, ({ options }) => options && editor.setList(blank, options));
    }
  }

  async another(blank) {
    const { options, fresh } = this.editor.listOf(blank);
    const seen = [blank.text, ...options.map(([text]) => text)];
    await this.ask("another", { pieces: this.pieces([blank]), marker: blank.marker, seen }, ({ fill }) => {
      if (fill === undefined) return;
      const placed = this.place(blank, fill, { kind: "kept" });
      if (fresh) this.editor.setList(placed, [...options, [fill, null]]);
    });
  }

  // It never starts inside a word or a blank.
  async write() {
    const { editor } = this;
    const [text, caret] = [this.state.doc.toString(), this.state.selection.main.to];
    const inside = editor.blanks.find(({ from, to }) => from < caret && caret < to);
    let at = inside?.to ?? caret;
    if (wordCharacter.test(text[at - 1] ?? "") && wordCharacter.test(text[at] ?? "")) at = this.state.wordAt(at)?.to ?? at;

    const { max_tokens, temperature, seed, answer } = editor.settings;
    const inputs = { before: text.slice(0, at), after: text.slice(at), max_tokens, temperature, seed, answer };
    await this.ask("write", inputs, ({ written }) => {
      if (written) at = this.put(at, at, written, { kind: "written" });
    });
  }
}
