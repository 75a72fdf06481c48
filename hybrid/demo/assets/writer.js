// What the model does to the draft: fill blanks, and write a sentence at the caret.
// A Writer serves one action of the visitor's, and all of its changes are one step of the undo history.

import { byWriter } from "./history.js";
import { marksField, moved, sameMarks, setMarks, withMark } from "./marks.js";
import { EditorView } from "./vendor/codemirror.js";

export const SENTENCE_END = /[.!?]["'”’)]*\s|\n/;
export const PARAGRAPH_END = /\n/;

export class Writer {
  constructor(editor, ask) {
    this.editor = editor;
    this.ask = (action, inputs, onUpdate) => ask(action, { model: editor.model.value, ...inputs }, onUpdate);
  }

  get state() {
    return this.editor.view.state;
  }

  // Put marked text from `from` to `to`, and give its end. If the caret `follows`, it goes there.
  #put(from, to, text, mark, follows) {
    const { state } = this;
    const changes = state.changes(text === state.sliceDoc(from, to) ? [] : { from, to, insert: text });
    const end = from + state.toText(text).length;
    const marks = withMark(moved(state.field(marksField), changes), { ...mark, from, to: end });
    if (changes.empty && sameMarks(marks, state.field(marksField))) return end; // nothing to undo
    const caret = follows && { selection: { anchor: end }, scrollIntoView: true };
    this.editor.view.dispatch({ changes, effects: setMarks.of(marks), annotations: byWriter.of(this), ...caret });
    return end;
  }

  #caretIsAt(position) {
    const { empty, head } = this.state.selection.main;
    return empty && head === position;
  }

  // The blanks are searched jointly.
  async fill(blanks) {
    if (!blanks.length) return;
    const inputs = { pieces: piecesAround(this.state, blanks), markers: blanks.map((blank) => blank.marker) };
    let shift = 0; // how far the fills so far have moved the blanks after them
    await this.ask("fill", inputs, ({ index, fill }) => {
      if (fill === undefined) return;
      const { from, to, marker } = blanks[index];
      shift = this.#put(from + shift, to + shift, fill, { kind: "fill", marker }, this.#caretIsAt(to + shift)) - to;
    });
  }

  // Put the visitor's choice in a blank. The model's fills in that sentence are filled again to suit it.
  keep({ from, to, marker }, text) {
    this.editor.popup.close();
    this.#put(from, to, text, { kind: "kept", marker }, true);
    return this.fill(beside(this.editor, [{ from }], SENTENCE_END, ({ kind }) => kind === "fill"));
  }

  // One sentence, in place of the text from `from` to `to`. `seen` are those that were written there before.
  async write(from, to = from, seen = []) {
    const { editor } = this;
    const [before, after] = piecesAround(this.state, [{ from, to }]);
    const { temperature, seed, answer } = editor.settings;
    let { selection } = this.state; // the caret follows the writing, until the visitor moves it
    let [start, at, end] = [from, from, to];
    await this.ask("write", { before, after, temperature, seed, answer, seen }, ({ skipped, written }) => {
      if (skipped && at === from) start = at = end = to + skipped.length; // the rest of the word that the caret is in
      if (!written) return;
      const follows = this.state.selection.eq(selection);
      at = end = this.#put(at, end, written, { kind: "written" }, follows);
      if (follows) selection = this.state.selection;
    });

    const sentence = this.state.sliceDoc(start, end);
    const command = (label, ...place) => ({ label, run: () => editor.withModel((writer) => writer.write(...place)) });
    const commands = [command("Again", start, end, [...seen, sentence]), command("More", end)];
    editor.view.dispatch({ effects: EditorView.announce.of(`Wrote: ${sentence.trim()} The down arrow reaches Again and More.`) });
    if (editor.view.hasFocus) editor.popup.open({ from: end, to: end, title: "The new sentence", commands });
  }
}

// The text before, between and after these ranges.
export function piecesAround(state, ranges) {
  const starts = [0, ...ranges.map((range) => range.to)];
  return starts.map((start, index) => state.sliceDoc(start, ranges[index]?.from));
}

// The editor's blanks that pass `test`, and that no `boundary` parts from one of these.
export function beside(editor, blanks, boundary, test) {
  const part = ({ from }) => editor.view.state.sliceDoc(0, from).split(boundary).length;
  const parts = new Set(blanks.map(part));
  return editor.blanks.filter((blank) => parts.has(part(blank)) && test(blank));
}

// A range without the spaces at its ends.
export function trimmed(state, { from, to }) {
  const text = state.sliceDoc(from, to);
  if (!text.trim()) return { from: to, to };
  return { from: to - text.trimStart().length, to: from + text.trimEnd().length };
}
