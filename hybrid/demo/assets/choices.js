// What the list offers for a blank, a fill, a slip or the visitor's own words, and what opens it.

import { EditorView } from "./vendor/codemirror.js";
import { PARAGRAPH_END, beside, piecesAround, trimmed } from "./writer.js";

const PAUSE = 350; // ms for which a selection must stand before its list opens
const LONGEST_SELECTION = 30; // words
const LENGTHS = { Word: "___(word)", Phrase: "___(phrase)", Sentence: "___(sentence)" };
const LEAST_SHOWN = 0.001; // the probability of any one sentence is far below this, and tells a reader nothing
const REMEMBERED = 50; // answers

export class Choices {
  #answers = new Map(); // by request, so that a list opens at once the second time
  #timer;
  #dragging = false;

  constructor(editor) {
    Object.assign(this, { editor, popup: editor.popup });
    this.extension = [
      EditorView.updateListener.of(({ selectionSet, docChanged, transactions }) => {
        if (selectionSet || docChanged) clearTimeout(this.#timer);
        if (transactions.some((each) => each.isUserEvent("select")) && !this.#dragging) this.#openSelectionSoon();
      }),
      EditorView.domEventObservers({
        mousedown: ({ button }) => (this.#dragging = button === 0),
        dragend: () => (this.#dragging = false),
        click: ({ target }, view) => {
          const marked = target.closest(".hy-open, .hy-fill, .hy-kept, .cm-lintRange, .cm-lintPoint");
          if (marked && view.state.selection.main.empty) this.#openAt(view.posAtDOM(marked));
        },
      }),
    ];
    document.addEventListener("mouseup", () => {
      if (this.#dragging) this.#openSelectionSoon();
      this.#dragging = false;
    });
  }

  forget() {
    this.#answers.clear();
  }

  // For the keyboard: whatever is selected, or else stands at the caret.
  openAtCaret() {
    const { state } = this.editor.view;
    const { main } = state.selection;
    if (main.empty && this.#openAt(main.head)) return;
    const words = (main.empty && state.wordAt(main.head)) || main;
    const refusal = this.#openWords(words);
    if (refusal) this.editor.job.end(refusal, true);
  }

  // A long selection is for copying or deleting, so it opens nothing.
  #openSelectionSoon() {
    clearTimeout(this.#timer);
    const { view, job } = this.editor;
    if (view.state.selection.main.empty) return;
    this.#timer = setTimeout(() => view.hasFocus && !job.busy && !this.popup.list && this.#openWords(view.state.selection.main), PAUSE);
  }

  // Whether there is a slip or a blank there. One that starts there comes before one that ends there.
  #openAt(position) {
    const there = [...this.editor.slips.shown, ...this.editor.blanks].filter(({ from, to }) => from <= position && position <= to);
    const found = there.find(({ to }) => position < to) ?? there[0];
    if (found?.marker) this.#openBlank(found);
    else if (found) this.openSlip(found);
    return Boolean(found);
  }

  openSlip(slip) {
    const { from, to, words, replacement } = slip;
    const label = replacement.trim() || `Delete “${words.trim()}”`;
    this.popup.open({
      from,
      to,
      title: `Mend “${words}”`,
      choices: [{ label, run: () => this.#replace(slip, replacement) }],
      commands: [{ label: "Ignore", run: () => (this.popup.close(), this.editor.slips.ignore(slip)) }],
    });
  }

  // Gives the reason, if these words can have no list.
  #openWords(range) {
    const { state } = this.editor.view;
    const { from, to } = trimmed(state, range);
    const blank = this.editor.blanks.find((each) => each.from === from && each.to === to);
    if (blank) return this.#openBlank(blank);

    const own = withoutEmphasis(state, { from, to });
    const words = state.sliceDoc(own.from, own.to);
    if (!words) return "Select the words that you want to rephrase, or put the caret in one.";
    if (words.split(/\s+/).length > LONGEST_SELECTION || words.includes("\n")) {
      return `Select ${LONGEST_SELECTION} words at most, within one paragraph.`;
    }
    if (this.editor.blanks.some((each) => each.kind === "open" && each.from < to && from < each.to)) {
      return "The selection has a blank in it. Fill that first.";
    }
    this.#rephrase(own);
  }

  // `earlier` is what the visitor had there before.
  #rephrase({ from, to }, earlier) {
    const { editor, popup } = this;
    const { state } = editor.view;
    const words = state.sliceDoc(from, to);
    const offer = (texts) => {
      const others = new Set([...texts, earlier ?? words].filter((text) => text !== words));
      popup.offer({ choices: [...others].map((label) => ({ label, run: () => this.#replace({ from, to }, label) })) });
    };
    popup.open({ from, to, title: `Other words for “${words}”` });
    offer([]);
    popup.job.run(async (ask) => {
      const [before, after] = piecesAround(state, [{ from, to }]);
      const answer = await this.#remembered(ask, "rephrase", { before, words, after, top: editor.settings.top });
      offer(answer.flatMap((update) => update.rephrasings ?? []));
      if (!popup.list.choices.length) return "The model has no other way to say this.";
    });
  }

  // The text stays as it is until a choice is made. `marker` is the length that the list is for.
  #openBlank(blank, marker = blank.marker) {
    if (blank.original !== undefined) return this.#rephrase(blank, blank.original); // an older draft's own words
    const { editor, popup } = this;
    const own = blank.kind === "open" ? [] : [blank.text];
    let listed = own.map((text) => [text, 0]); // each text with its probability

    const offer = (active) => {
      const choices = listed.map(([label, probability]) => ({
        label,
        detail: probability >= LEAST_SHOWN ? percent(probability) : "",
        current: own.includes(label),
        run: () => editor.withModel((writer) => writer.keep({ ...blank, marker }, label)),
      }));
      popup.offer({ choices, active });
    };
    const weigh = async (ask) => {
      const inputs = { pieces: await this.#piecesFor(ask, blank), marker, top: editor.settings.top };
      const answer = await this.#remembered(ask, "weigh", { ...inputs, also: marker === blank.marker ? own : [] });
      const options = answer.flatMap((update) => update.options ?? []);
      listed = [...options, ...listed.filter(([text]) => options.every(([other]) => other !== text))];
      offer();
    };
    const drawAnother = async (ask) => {
      const inputs = { pieces: await this.#piecesFor(ask, blank), marker, seen: listed.map(([text]) => text) };
      await ask("another", { model: editor.model.value, ...inputs }, ({ fill }) => {
        if (fill !== undefined) offer(listed.push([fill, 0]) - 1);
      });
    };

    // A second press of a length takes it back.
    const lengths = Object.entries(LENGTHS).map(([label, sized]) => {
      const current = marker.endsWith(sized.slice("___".length));
      return { label, current, run: () => this.#openBlank(blank, current ? "___" : sized) };
    });
    const another = { label: "Another", run: () => popup.job.busy || popup.job.run(drawAnother) };
    const title = own.length ? `Other fills for “${blank.text}”` : "Fills for this blank";
    popup.open({ from: blank.from, to: blank.to, title, commands: marker.startsWith("{") ? [] : [...lengths, another] });
    offer();
    popup.job.run(weigh);
  }

  // The text on each side of a blank. In the other open blanks of its paragraph the model reads its own best fills.
  async #piecesFor(ask, blank) {
    const { editor } = this;
    const blanks = beside(editor, [blank], PARAGRAPH_END, ({ kind, from }) => kind === "open" || from === blank.from);
    const pieces = piecesAround(editor.view.state, blanks);
    if (blanks.length === 1) return pieces;
    const answer = await this.#remembered(ask, "fill", { pieces, markers: blanks.map(({ marker }) => marker) });
    const fills = answer.flatMap((update) => update.fill ?? []);
    const parts = pieces.flatMap((piece, index) => [piece, fills[index] ?? ""]);
    const place = 2 * blanks.findIndex(({ from }) => from === blank.from) + 1;
    return [parts.slice(0, place).join(""), parts.slice(place + 1).join("")];
  }

  // All the updates of a request.
  async #remembered(ask, action, inputs) {
    const request = { model: this.editor.model.value, ...inputs };
    const key = JSON.stringify([action, request]);
    if (!this.#answers.has(key)) {
      const updates = [];
      await ask(action, request, (update) => updates.push(update));
      if (this.#answers.size >= REMEMBERED) this.#answers.delete(this.#answers.keys().next().value);
      this.#answers.set(key, updates);
    }
    return this.#answers.get(key);
  }

  #replace({ from, to }, insert) {
    const { view } = this.editor;
    view.dispatch({ changes: { from, to, insert }, selection: { anchor: from + view.state.toText(insert).length } });
  }
}

// CodeMirror counts the underscores of emphasis as part of a word.
function withoutEmphasis(state, { from, to }) {
  const [, opening, words] = state.sliceDoc(from, to).match(/^(_*)(.*?)_*$/s);
  return { from: from + opening.length, to: from + opening.length + words.length };
}

function percent(share) {
  return `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
}
