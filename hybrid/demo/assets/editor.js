// The editor: CodeMirror, with the draft's storage and its status. actions.js has what the buttons do.

import { ACTIONS } from "./actions.js";
import { Choices } from "./choices.js";
import { session, valuesOf } from "./forms.js";
import { absorb, browsersCommands, byWriter, historyField } from "./history.js";
import { Job, showStatus } from "./job.js";
import { blanksOf, changesDraft, marking, marksField } from "./marks.js";
import { Popup } from "./popup.js";
import { Slips } from "./slips.js";
import { DraftStorage } from "./storage.js";
import { Suggestions } from "./suggestions.js";
import * as cm from "./vendor/codemirror.js";
import { Writer } from "./writer.js";

const UNSAVED = {
  all: "",
  recent: "This browser's storage is full. Your draft is kept, but a reload would lose its oldest versions.",
  nothing: "This browser won't store the draft, so a reload would lose it. Copy or download it first.",
};
const ATTRIBUTES = {
  "aria-label": "Your text",
  "aria-describedby": "hy-keys",
  "aria-autocomplete": "both",
  spellcheck: "true",
  autocapitalize: "sentences",
  tabindex: "0",
};
const SHORTCUTS = {
  "Mod-Enter": "fill",
  "Mod-Shift-Enter": "write",
  "Alt-Enter": "choices",
  F8: "nextSlip",
  "Mod-z": "undo",
  "Mod-Shift-z": "redo",
  "Mod-y": "redo",
};
// As a word processor counts: whatever stands between spaces and has a letter or digit, or one Chinese or Japanese character.
const UNSPACED = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}]/gu;
const wordsIn = (text) => text.replace(UNSPACED, " $& ").match(/[\p{L}\p{N}]\S*/gu)?.length ?? 0;

const number = (count) => count.toLocaleString("en");

export class Editor {
  #storage;
  #saved = "all";
  #loaded = false;
  atWork; // the name of the latest action that used the model

  constructor(panel, model, user) {
    Object.assign(this, { panel, model, limits: JSON.parse(panel.dataset.settings) });
    this.#storage = new DraftStorage(user);
    this.pattern = new RegExp(this.limits.marker, "gu");
    this.job = new Job(() => this.draw());
    this.loading = new Job(() => this.draw()); // follows the model's load, which typing doesn't interrupt
    this.popup = new Popup(this);
    this.choices = new Choices(this);
    this.suggestions = new Suggestions(this);
    this.slips = new Slips(this, user);
    this.extensions = this.#extensions();
    const state = withOwnCaret(this.#storage.load(this.extensions)?.state ?? this.#newState(panel.dataset.example));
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

  get switches() {
    return valuesOf(this.find("#hy-switches"));
  }

  get blanks() {
    return blanksOf(this.view.state, this.pattern);
  }

  // Whether the model may be asked for what nobody clicked for. Typing must never start a download.
  get isReady() {
    return this.#loaded && this.#excess <= 0;
  }

  // By how many code points the draft is too long.
  get #excess() {
    const { doc } = this.view.state;
    return (doc.length > this.limits.limit ? [...doc.toString()].length : doc.length) - this.limits.limit;
  }

  // Run `work` with a Writer. Any other work ends.
  withModel(work, name) {
    this.atWork = name;
    this.popup.close();
    this.suggestions.dismiss();
    if (this.loading.failure) this.#loadModel();
    this.job.run((ask) => work(new Writer(this, ask)));
  }

  #newState(doc) {
    return cm.EditorState.create({ doc, selection: { anchor: doc.length }, extensions: this.extensions });
  }

  #setState(state) {
    this.popup.close();
    this.suggestions.dismiss();
    this.view.setState(state);
  }

  deleteDraft() {
    this.#meetOtherTabs();
    this.#storage.countDeletion();
    this.#setState(this.#newState(""));
    this.choices.forget();
    this.slips.forgetIgnored();
    this.slips.restart();
    this.#saved = this.#storage.save(this.view.state);
    this.job.end("The draft and its history are deleted.");
  }

  draw() {
    const { state } = this.view;
    const speaking = [this.job, this.loading].find((job) => job.status.text) ?? { status: this.#idleStatus() };
    showStatus(this.find(".hy-toolbar .hy-status"), speaking.status, speaking.busy);
    this.find(".hy-editor").setAttribute("aria-busy", this.job.busy);
    const words = wordsIn(state.doc.toString());
    this.find(".hy-count").textContent = `${number(words)} word${words === 1 ? "" : "s"}`;
    this.find(".hy-unsaved").hidden = this.#saved === "all";
    this.find(".hy-unsaved").textContent = UNSAVED[this.#saved];

    // A button that was really disabled would lose the keyboard's focus.
    const { done, undone } = state.field(historyField);
    const usable = {
      stop: this.job.busy,
      accept: state.field(marksField).length && !this.job.busy,
      undo: done.length,
      redo: undone.length,
      unignore: this.slips.ignored.length,
    };
    for (const [action, can] of Object.entries(usable)) {
      this.find(`[data-action=${action}]`).setAttribute("aria-disabled", !can);
    }
  }

  // Nobody waits for a suggestion, so its failure is a note and no error.
  #idleStatus() {
    const [excess, { suggest, proofread }] = [this.#excess, this.switches];
    if (excess > 0) {
      const text = `The draft is ${number(excess)} over the limit of ${number(this.limits.limit)} characters.`;
      return { text: `${text} Shorten it to use the model.`, error: true };
    }
    if (suggest && this.suggestions.job.failure) return { text: `No suggestions. ${this.suggestions.job.failure}` };
    if (proofread && this.slips.job.failure) return { text: `Slips aren't underlined. ${this.slips.job.failure}` };
    return {};
  }

  #extensions() {
    const shortcuts = Object.entries(SHORTCUTS).map(([key, action]) => ({
      key,
      scope: "editor page",
      run: () => (ACTIONS[action](this), true),
    }));
    return [
      marking(this.pattern),
      historyField,
      browsersCommands,
      cm.keymap.of([...shortcuts, { key: "Enter", run: cm.insertNewline, shift: cm.insertNewline }, ...cm.standardKeymap]),
      cm.placeholder("Write here. Put ___ where the model should find words."),
      cm.EditorView.lineWrapping,
      cm.EditorView.contentAttributes.of(ATTRIBUTES),
      cm.EditorView.updateListener.of((update) => this.#updated(update)),
      cm.EditorView.domEventObservers({ compositionstart: () => this.job.end() }),
      [this.popup, this.choices, this.suggestions, this.slips].map((part) => part.extension),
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
      this.#setState(stored.state);
      this.job.end(this.job.busy ? "Stopped, as another tab changed the draft." : undefined);
    } else {
      absorb(this.view, stored.state);
      this.job.end("Another tab changed the draft at the same time. Undo shows its text.");
    }
  }

  #loadModel() {
    this.#loaded = false;
    this.job.end();
    this.popup.close();
    this.suggestions.dismiss();
    this.slips.restart();
    this.loading.run(async (ask) => {
      await ask("load", { model: this.model.value });
      this.#loaded = true;
      this.suggestions.askSoon();
      this.slips.refresh();
    });
  }

  #listen() {
    const { panel, view } = this;
    const [menu, opener] = [this.find("#hy-menu"), this.find("[popovertarget=hy-menu]")];
    panel.addEventListener("click", ({ target }) => {
      const button = target.closest("[data-action]");
      if (!button) return;
      if (menu.contains(button)) menu.hidePopover();
      ACTIONS[button.dataset.action](this);
    });
    // A button leaves the focus, the caret and a phone's keyboard where they are.
    panel.addEventListener("mousedown", (event) => event.target.closest("[data-action]") && event.preventDefault());
    menu.addEventListener("beforetoggle", () => {
      const { bottom, right } = opener.getBoundingClientRect();
      menu.style = `--top: ${bottom}px; --right: ${document.documentElement.clientWidth - right}px`;
    });
    document.addEventListener("keydown", (event) => {
      if (panel.hidden || event.isComposing) return;
      if (event.key === "Escape") this.job.stop();
      const elsewhere = !event.defaultPrevented && !event.target.matches("input[type=text]");
      if (elsewhere && cm.runScopeHandlers(view, event, "page")) event.preventDefault();
    });
    this.model.addEventListener("input", () => this.#loadModel());
    this.find("#hy-settings").addEventListener("input", () => this.job.end());
    this.find("#hy-switches").addEventListener("input", () => (this.suggestions.dismiss(), this.slips.restart()));

    for (const name of ["storage", "focus", "pageshow"]) window.addEventListener(name, () => this.#meetOtherTabs());
    window.addEventListener("beforeunload", (event) => this.#saved === "all" || event.preventDefault());
  }
}

// Each of the browser's tabs keeps its own caret, so that a click in one changes nothing in another.
function withOwnCaret(state) {
  const selection = session.get("caret");
  return selection && Math.max(selection.anchor, selection.head) <= state.doc.length ? state.update({ selection }).state : state;
}
