// The editor: CodeMirror, with the draft's storage, its status and its cards. actions.js has what the buttons do.

import { ACTIONS } from "./actions.js";
import { drawCards } from "./cards.js";
import { session, valuesOf } from "./forms.js";
import { absorb, browsersCommands, byWriter, historyField } from "./history.js";
import { Job, showStatus } from "./job.js";
import { blanksOf, changesDraft, marking } from "./marks.js";
import { DraftStorage } from "./storage.js";
import * as cm from "./vendor/codemirror.js";
import { Writer } from "./writer.js";

const HINT = "___ is a blank of any length, and {this|that} ranks your own words.";
const SAVED = {
  all: "Your draft and all its earlier versions are kept in this browser. The server stores none of it.",
  recent: "This browser's storage is full. Your draft is kept, but a reload would lose its oldest versions.",
  nothing: "This browser won't store the draft, so a reload would lose it. Copy or download it first.",
};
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
  #storage;
  #saved = "all";
  writer = null; // of the latest action

  constructor(panel, model, user) {
    Object.assign(this, { panel, model, limits: JSON.parse(panel.dataset.settings) });
    this.#storage = new DraftStorage(user);
    this.pattern = new RegExp(this.limits.marker, "gu");
    this.job = new Job(() => this.draw());
    this.loading = new Job(() => this.draw()); // follows the model's load, which typing doesn't interrupt
    this.extensions = this.#extensions();
    const example = this.find("[data-action=example]").dataset.text;
    const state = withOwnCaret(this.#storage.load(this.extensions)?.state ?? this.#newState(example));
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

  #newState(doc) {
    return cm.EditorState.create({ doc, selection: { anchor: doc.length }, extensions: this.extensions });
  }

  deleteDraft() {
    this.#meetOtherTabs();
    this.#storage.countDeletion();
    this.#lists.clear();
    this.view.setState(this.#newState(""));
    this.#saved = this.#storage.save(this.view.state);
    this.job.end("The draft and its history are deleted.");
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
    this.find(".hy-saved").textContent = SAVED[this.#saved] + reading;
    this.find(".hy-saved").classList.toggle("hy-error", this.#saved !== "all");

    // A button that was really disabled would lose the keyboard's focus.
    const { done, undone } = state.field(historyField);
    const usable = { stop: this.job.busy, undo: done.length, redo: undone.length };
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
    return [
      marking(this.pattern),
      historyField,
      browsersCommands,
      cm.keymap.of([...shortcuts, { key: "Enter", run: cm.insertNewline, shift: cm.insertNewline }, ...cm.standardKeymap]),
      cm.placeholder("Type or paste a text. Put ___ where words should go."),
      cm.EditorView.lineWrapping,
      cm.EditorView.contentAttributes.of(ATTRIBUTES),
      cm.EditorView.updateListener.of((update) => this.#updated(update)),
      cm.EditorView.domEventObservers({ compositionstart: () => this.job.end() }),
    ];
  }

  // Whatever the visitor changes, the model stops working on the text as it was.
  #updated({ transactions, startState, state }) {
    if (!transactions.length) return;
    session.set("caret", state.selection.main);
    if (transactions.some((each) => changesDraft(each) && !each.annotation(byWriter))) this.job.end();
    if (state.field(historyField) !== startState.field(historyField)) {
      this.#storage.countChange();
      this.#meetOtherTabs();
      this.#saved = this.#storage.save(this.view.state);
    }
    this.draw();
  }

  // Take up what another tab has stored. If both have changed the draft, this one's text stays, and the history gets both.
  #meetOtherTabs() {
    const stored = this.#storage.load(this.extensions);
    if (!stored) return;
    if (stored.supersedes) {
      this.view.setState(stored.state);
      this.job.end(this.job.busy ? "Stopped, as another tab changed the draft." : undefined);
    } else {
      absorb(this.view, stored.state);
      this.job.end("Another tab changed the draft at the same time. Undo shows its text.");
    }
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

    for (const name of ["storage", "focus", "pageshow"]) window.addEventListener(name, () => this.#meetOtherTabs());
    window.addEventListener("beforeunload", (event) => this.#saved === "all" || event.preventDefault());
  }
}

// Each of the browser's tabs keeps its own caret, so that a click in one changes nothing in another.
function withOwnCaret(state) {
  const selection = session.get("caret");
  return selection && Math.max(selection.anchor, selection.head) <= state.doc.length ? state.update({ selection }).state : state;
}
