// The editor: CodeMirror, with the draft's storage, its status and its cards. actions.js has what the buttons do.

import { ACTIONS } from "./actions.js";
import { drawCards } from "./cards.js";
import { valuesOf } from "./forms.js";
import { Job, showStatus } from "./job.js";
import { blanksOf, marking, setMarks } from "./marks.js";
import { DraftStorage } from "./storage.js";
import * as cm from "./vendor/codemirror.js";
import { Writer, byWriter } from "./writer.js";

const HINT = "___ is a blank of any length, and {this|that} ranks your own words.";
const SAVED = "Your draft is kept in this browser, over reloads and restarts. The server stores none of it.";
const UNSAVED = "This browser won't store the draft, so a reload would lose it. Copy or download it first.";
const CARDS = 6; // the blanks nearest the caret have one
const ATTRIBUTES = { "aria-label": "Your text", spellcheck: "true", autocapitalize: "sentences", tabindex: "0" };
const SHORTCUTS = {
  "Mod-Enter": "fill",
  "Mod-Shift-Enter": "write",
  "Alt-Enter": "alternatives",
  "Mod-z": "undo",
  "Mod-Shift-z": "redo",
  "Mod-y": "redo",
};

const number = (count) => count.toLocaleString("en");

export class Editor {
  #lists = new Map(); // for a fill's id, its alternatives and the inputs that they came from
  #storage = new DraftStorage();
  #saved = true;
  cleared = null; // the state before Clear, which only this page still has
  writer = null; // of the latest action

  constructor(panel, model) {
    Object.assign(this, { panel, model, limits: JSON.parse(panel.dataset.settings) });
    this.pattern = new RegExp(this.limits.marker, "g");
    this.job = new Job(() => this.draw());
    this.loading = new Job(() => this.draw()); // follows the model's load, which typing doesn't interrupt
    this.extensions = this.#extensions();
    const example = this.find("[data-action=example]").dataset.text;
    const state = this.#storage.load(this.extensions) ?? this.newState(example);
    const scrollTo = cm.EditorView.scrollIntoView(state.selection.main.head, { y: "nearest" });
    this.view = new cm.EditorView({ state, scrollTo, parent: this.find(".hy-sheet") });
    this.#listen();
    this.#loadModel();
  }

  find(selector) {
    return this.panel.querySelector(selector);
  }

  get settings() {
    return valuesOf(this.find("#hy-settings"));
  }

  get blanks() {
    return blanksOf(this.view.state, this.pattern);
  }

  // The blanks that have a card, in the text's order.
  get shownBlanks() {
    const caret = this.view.state.selection.main.head;
    const distance = ({ from, to }) => Math.max(from - caret, caret - to, 0);
    const nearest = this.blanks.sort((one, other) => distance(one) - distance(other)).slice(0, CARDS);
    return nearest.sort((one, other) => one.from - other.from);
  }

  // A list is fresh for as long as all that the model read for it is the same. The window is counted in code points.
  #inputsOf({ from, to, marker }) {
    const [{ state }, reach] = [this.view, 2 * this.limits.window];
    const around = [state.sliceDoc(Math.max(from - reach, 0), from), state.sliceDoc(to, to + reach)];
    return JSON.stringify([this.model.value, this.settings.top, marker, ...around]);
  }

  listOf(blank) {
    if (!blank.id) return { options: [], fresh: true };
    const { inputs, options = [] } = this.#lists.get(blank.id) ?? {};
    const own = [...new Set([blank.text, blank.original ?? blank.text])];
    const unlisted = own.filter((text) => options.every(([listed]) => listed !== text));
    return { options: [...options, ...unlisted.map((text) => [text, null])], fresh: inputs === this.#inputsOf(blank) };
  }

  setList(blank, options) {
    this.#lists.set(blank.id, { inputs: this.#inputsOf(blank), options });
    this.draw();
  }

  // Run `work` with a Writer, then list the alternatives of the blanks that it touched. Any other work ends.
  withModel(work) {
    this.loading.end(); // the work waits for the model itself
    this.job.run(async (ask) => {
      const writer = (this.writer = new Writer(this, ask));
      const lastWord = await work(writer);
      await writer.weigh();
      return lastWord;
    });
  }

  newState(doc) {
    return cm.EditorState.create({ doc, selection: { anchor: doc.length }, extensions: this.extensions });
  }

  replaceState(state, message) {
    this.view.setState(state);
    this.#saved = this.#storage.save(state);
    this.job.end(message);
  }

  draw() {
    const { state } = this.view;
    const [count, { limit, window }] = [[...state.doc.toString()].length, this.limits];
    const excess = `The draft is ${number(count - limit)} over the limit of ${number(limit)} characters.`;
    const idle = count > limit ? { text: `${excess} Shorten it to use the model.`, error: true } : { text: HINT };
    const speaking = [this.job, this.loading].find((job) => job.status.text) ?? { status: idle };
    showStatus(this.find(".hy-status"), speaking.status, speaking.busy);
    this.find(".hy-editor").setAttribute("aria-busy", this.job.busy);
    this.find(".hy-count").textContent = `${number(count)} / ${number(limit)}`;

    const reading = count > window ? ` The model reads up to ${number(window)} characters on each side of a blank.` : "";
    this.find(".hy-saved").textContent = (this.#saved ? SAVED : UNSAVED) + reading;
    this.find(".hy-saved").classList.toggle("hy-error", !this.#saved);

    // A button that was really disabled would lose the keyboard's focus.
    const usable = { stop: this.job.busy, undo: cm.undoDepth(state) || this.cleared, redo: cm.redoDepth(state) };
    for (const [action, can] of Object.entries(usable)) {
      this.find(`[data-action=${action}]`).setAttribute("aria-disabled", !can);
    }

    const cards = this.shownBlanks.map((blank) => {
      const { text, kind, marker, from } = blank;
      const lead = state.sliceDoc(Math.max(from - 60, state.doc.lineAt(from).from), from).split(/(?<=\s)(?=\S)/);
      const { options, fresh } = this.listOf(blank);
      const coming = !fresh && this.job.busy && this.writer?.touched.has(blank.id);
      return { lead: lead.slice(-3).join(""), text, kind, marker, options, fresh, coming };
    });
    drawCards(this.find(".hy-blanks"), cards);
    this.find(".hy-choosing").hidden = cards.every((card) => card.options.length < 2);
  }

  #extensions() {
    const shortcuts = Object.entries(SHORTCUTS).map(([key, action]) => ({
      key,
      scope: "editor page",
      run: () => (ACTIONS[action](this, {}), true),
    }));
    // Otherwise, moving the caret while the model writes would split its change into two steps.
    const outsideHistory = ({ selection, docChanged }) =>
      this.job.busy && selection && !docChanged ? { annotations: cm.Transaction.addToHistory.of(false) } : null;
    return [
      marking(this.pattern),
      cm.history({ minDepth: 500, joinToEvent: (transaction, adjacent) => adjacent || transaction.annotation(byWriter) }),
      cm.EditorState.transactionExtender.of(outsideHistory),
      cm.keymap.of([...shortcuts, { key: "Enter", run: cm.insertNewline, shift: cm.insertNewline }, ...cm.standardKeymap]),
      cm.placeholder("Type or paste a text. Put ___ where words should go."),
      cm.EditorView.lineWrapping,
      cm.EditorView.contentAttributes.of(ATTRIBUTES),
      cm.EditorView.updateListener.of((update) => this.#updated(update)),
      cm.EditorView.domEventObservers({ compositionstart: () => this.job.end() }),
    ];
  }

  // Whatever the visitor changes, the model stops working on the text as it was.
  #updated({ transactions, state }) {
    if (!transactions.length) return;
    this.#saved = this.#storage.save(state);
    const changes = (each) => each.docChanged || each.effects.some((effect) => effect.is(setMarks));
    if (transactions.some((each) => changes(each) && !each.annotation(byWriter))) this.job.end();
    this.draw();
  }

  #loadModel() {
    this.job.end();
    this.loading.run((ask) => ask("load", { model: this.model.value }));
  }

  #listen() {
    const { panel, view } = this;
    panel.addEventListener("click", ({ target }) => {
      const button = target.closest("[data-action]");
      if (button) ACTIONS[button.dataset.action](this, { ...button.dataset, blank: this.shownBlanks[button.dataset.card] });
    });
    // A button leaves the focus, the caret and a phone's keyboard where they are.
    panel.addEventListener("mousedown", (event) => event.target.closest("[data-action]") && event.preventDefault());
    document.addEventListener("keydown", (event) => {
      if (panel.hidden || event.isComposing) return;
      if (event.key === "Escape") this.job.stop();
      const elsewhere = !event.defaultPrevented && !event.target.matches("input[type=text]");
      if (elsewhere && cm.runScopeHandlers(view, event, "page")) event.preventDefault();
    });
    this.model.addEventListener("input", () => this.#loadModel());
    this.find("#hy-settings").addEventListener("input", () => this.job.end());

    // The browser's tabs share one draft, so that none can save an old one over a newer.
    for (const name of ["storage", "focus", "pageshow"]) {
      window.addEventListener(name, () => {
        if (!this.#storage.changed) return;
        view.setState(this.#storage.load(this.extensions) ?? view.state);
        this.job.end();
      });
    }
    window.addEventListener("beforeunload", (event) => this.#saved || event.preventDefault());
  }
}
