// Underlines under slips, by CodeMirror's lint extension. The server reads one paragraph at a time.

import { local } from "./forms.js";
import { Job } from "./job.js";
import { EditorView, forEachDiagnostic, linter, setDiagnostics } from "./vendor/codemirror.js";

const TYPING_PAUSE = 700; // ms
const REMEMBERED = 1000; // paragraphs

const nameOf = ({ words, replacement }) => JSON.stringify([words, replacement]);

export class Slips {
  #found = new Map(); // for a paragraph's text, its slips
  #ignoredKey;
  #movedAway = false; // whether the caret has moved since the last change, so that the word before it is finished

  constructor(editor, user) {
    this.editor = editor;
    this.#ignoredKey = user ? `ignored:${user}` : "ignored";
    this.job = new Job(() => editor.draw(), { unasked: true });
    const source = () => (this.#askForMissing(), this.#diagnostics());
    const needsRefresh = ({ viewportMoved, selectionSet }) => viewportMoved || selectionSet;
    this.extension = [
      // The fix is in the same list as all other choices, which opens at a click or a tap as well as by the keyboard.
      linter(source, { delay: TYPING_PAUSE, needsRefresh, tooltipFilter: () => null }),
      EditorView.updateListener.of((update) => this.#updated(update)),
    ];
  }

  // Each has `from`, `to`, its `words` and their `replacement`.
  get shown() {
    const slips = [];
    forEachDiagnostic(this.editor.view.state, (slip, from, to) => slips.push({ ...slip, from, to }));
    return slips;
  }

  get ignored() {
    return local.get(this.#ignoredKey) ?? [];
  }

  ignore(slip) {
    local.set(this.#ignoredKey, [...this.ignored, nameOf(slip)]);
    this.#show(this.shown.filter((each) => nameOf(each) !== nameOf(slip)));
  }

  forgetIgnored() {
    local.set(this.#ignoredKey, []);
    this.refresh();
  }

  // For another model, or none.
  restart() {
    this.#found.clear();
    this.job.end();
    this.#show([]);
    this.refresh();
  }

  refresh() {
    this.#askForMissing();
    this.#show(this.#diagnostics());
  }

  #show(slips) {
    const { view } = this.editor;
    view.dispatch(setDiagnostics(view.state, slips));
  }

  // Typing stops the reading, which would hold up a suggestion. A word that is edited loses its line at once.
  #updated({ docChanged, changes, state, startState }) {
    if (!state.selection.eq(startState.selection)) this.#movedAway = true;
    if (!docChanged) return;
    this.#movedAway = false;
    if (this.job.busy) this.job.end();
    const edited = changes.invertedDesc;
    const untouched = this.shown.filter(({ from, to }) => !edited.touchesRange(from, to));
    if (untouched.length < this.shown.length) this.#show(untouched);
  }

  // Those in or near the window, nearest the caret first.
  get #paragraphs() {
    const { state, viewport } = this.editor.view;
    const lines = [];
    for (let at = viewport.from; at <= viewport.to; at = lines.at(-1).to + 1) lines.push(state.doc.lineAt(at));
    const { head } = state.selection.main;
    const distance = ({ from, to }) => Math.max(from - head, head - to, 0);
    return lines.filter(({ text }) => text.trim()).sort((one, other) => distance(one) - distance(other));
  }

  #askForMissing() {
    const { editor } = this;
    const missing = () => this.#paragraphs.find(({ text }) => !this.#found.has(text));
    if (!editor.switches.proofread || !editor.isReady || this.job.busy || !missing()) return;
    this.job.run(async (ask) => {
      for (let paragraph = missing(); paragraph; paragraph = missing()) {
        const { text } = paragraph;
        let found = [];
        await ask("proofread", { model: editor.model.value, text }, ({ slips }) => (found = slips ?? found));
        if (this.#found.size >= REMEMBERED) this.#found.delete(this.#found.keys().next().value);
        this.#found.set(text, found.map((slip) => inUtf16(text, slip)));
        this.#show(this.#diagnostics());
      }
    });
  }

  // A paragraph that has changed keeps its lines until it has been read again.
  #diagnostics() {
    const { editor, shown } = this;
    if (!editor.switches.proofread) return [];
    const slips = this.#paragraphs.flatMap(({ from, to, text }) => {
      const found = this.#found.get(text)?.map((slip) => ({ ...slip, from: from + slip.from, to: from + slip.to }));
      return found ?? shown.filter((slip) => from <= slip.from && slip.to <= to);
    });
    const [ignored, open] = [this.ignored, editor.blanks.filter(({ kind }) => kind === "open")];
    const isBeingTyped = ({ to }) => !this.#movedAway && to === editor.view.state.selection.main.head;
    const isInBlank = ({ from, to }) => open.some((blank) => blank.from < to && from < blank.to);
    return slips
      .filter((slip) => !ignored.includes(nameOf(slip)) && !isBeingTyped(slip) && !isInBlank(slip))
      .map((slip) => ({ ...slip, severity: "warning", message: slip.replacement }));
  }
}

// The server counts code points, and the browser UTF-16 units.
function inUtf16(text, { start, end, replacement }) {
  const [from, to] = [start, end].map((offset) => [...text].slice(0, offset).join("").length);
  return { from, to, words: text.slice(from, to), replacement };
}
