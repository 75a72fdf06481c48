// The small list that opens beside some words. The focus stays in the text, as with any list of completions.
// Text only ever enters it as text nodes.

import { make } from "./forms.js";
import { Job, showStatus } from "./job.js";
import { changesDraft } from "./marks.js";
import { EditorView, Prec, StateEffect, StateField, keymap, showTooltip, tooltips } from "./vendor/codemirror.js";

const MARGIN = 8; // px from the window's edges

const setList = StateEffect.define();

// A list stands beside the words `from` and `to`, under a `title`. It has `choices` in rows and `commands` in a bar,
// and of all those one may be `active`. Each has a `label` and `run`, and perhaps a `detail`, or is the `current` one.
const listField = StateField.define({
  create: () => null,
  update(list, transaction) {
    const given = transaction.effects.findLast((effect) => effect.is(setList));
    if (given) return given.value;
    if (!list || changesDraft(transaction)) return null;
    const [old, now] = [transaction.startState.selection.main, transaction.newSelection.main];
    const staysInside = old.empty && now.empty && list.from <= now.head && now.head <= list.to;
    return now.eq(old) || staysInside ? list : null;
  },
  provide: (field) => [
    showTooltip.from(field, (list) => list?.tooltip ?? null),
    EditorView.contentAttributes.from(field, (list) => ({
      "aria-haspopup": "listbox",
      ...(list && { "aria-controls": "hy-list" }),
      ...(list?.active >= 0 && { "aria-activedescendant": `hy-option-${list.active}` }),
    })),
  ],
});

const optionsOf = ({ choices, commands }) => [...choices, ...commands];

export class Popup {
  #clickedLast = false; // whether the latest click was on the list

  constructor(editor) {
    this.editor = editor;
    this.job = new Job(() => this.#change({})); // what fills the list. Closing the list ends it
    const keys = {
      ArrowDown: () => this.#move(1),
      ArrowUp: () => this.#move(-1),
      Enter: () => this.#runActive(),
      Escape: () => this.close(),
    };
    this.extension = [
      listField,
      tooltips({ tooltipSpace: () => this.#space() }),
      Prec.highest(keymap.of(Object.entries(keys).map(([key, run]) => ({ key, run, stopPropagation: true })))),
      EditorView.updateListener.of(() => !this.list && this.job.busy && this.job.end()),
      EditorView.domEventHandlers({
        blur: () => void (document.hasFocus() && this.close()),
        compositionstart: () => void this.close(),
        // The second half of a double click on a choice would select the words that lay under it.
        mousedown: ({ detail }) => (this.#clickedLast &&= detail > 1),
      }),
    ];
  }

  get list() {
    return this.editor.view.state.field(listField);
  }

  open({ from, to, title, choices = [], commands = [] }) {
    this.job.end();
    this.#set({ from, to, title, commands, ...this.#withChoices(from, choices) }, EditorView.scrollIntoView(to));
  }

  // Put other options in the open list. The `active` choice is by default the current one, or else the first.
  offer({ choices, commands = this.list.commands, active }) {
    this.#change({ commands, ...this.#withChoices(this.list.from, choices), ...(active !== undefined && { active }) });
  }

  // Whether there was a list to close.
  close() {
    if (!this.list) return false;
    this.#set(null);
    return true;
  }

  // CodeMirror remembers the height of a tooltip that it had to shrink, so new choices get a new tooltip.
  #withChoices(pos, choices) {
    const active = choices.length ? Math.max(choices.findIndex(({ current }) => current), 0) : -1;
    return { choices, active, tooltip: { pos, create: (view) => this.#tooltip(view) } };
  }

  #set(list, ...effects) {
    this.editor.view.dispatch({ effects: [setList.of(list), ...effects] });
  }

  #change(changes) {
    if (this.list) this.#set({ ...this.list, ...changes });
  }

  #move(step) {
    const count = this.list && optionsOf(this.list).length;
    if (!count || (this.list.active < 0 && step < 0)) return false;
    this.#change({ active: (this.list.active + step + count) % count });
    return true;
  }

  // While the choices are on their way, Enter mustn't put a line break in place of the selected words.
  #runActive() {
    const option = this.list && optionsOf(this.list)[this.list.active];
    option?.run();
    return Boolean(option) || this.job.busy;
  }

  #tooltip(view) {
    const { from, to, title, choices, commands } = view.state.field(listField);
    const nodes = optionsOf({ choices, commands }).map(({ label, detail, current, run }, index) => {
      const node = make("div", { id: `hy-option-${index}`, role: "option" }, make("span", {}, label));
      if (detail) node.append(make("small", {}, detail));
      if (current) node.setAttribute("aria-current", true);
      node.onclick = ({ detail: clicks }) => clicks > 1 || run();
      return node;
    });
    const group = (name, members) => (members.length ? [make("div", { class: name, role: "group" }, ...members)] : []);
    const groups = [...group("hy-choices", nodes.slice(0, choices.length)), ...group("hy-commands", nodes.slice(choices.length))];
    const status = make("p", { role: "status" });
    const dom = make("div", { class: "hy-popup" }, status, make("div", { id: "hy-list", role: "listbox", "aria-label": title }, ...groups));
    dom.onmousedown = (event) => {
      event.preventDefault(); // the focus, and a phone's keyboard, stay where they are
      this.#clickedLast = true;
    };

    const showActive = () => nodes[this.list?.active]?.scrollIntoView({ block: "nearest" });
    const draw = (list) => {
      showStatus(status, this.job.status, this.job.busy);
      dom.setAttribute("aria-busy", this.job.busy);
      nodes.forEach((node, index) => node.setAttribute("aria-selected", index === list.active));
    };
    draw(view.state.field(listField));
    return {
      dom,
      offset: { x: 0, y: 6 },
      getCoords: () => rectangleOf(view, from, to),
      update({ state }) {
        draw(state.field(listField));
        if (dom.style.height) showActive();
      },
    };
  }

  // Under the toolbar, which has the errors, and above a phone's keyboard.
  #space() {
    const { offsetLeft, offsetTop, width, height } = window.visualViewport;
    const top = Math.max(offsetTop, this.editor.find(".hy-toolbar").getBoundingClientRect().bottom);
    return { top, left: offsetLeft + MARGIN, right: offsetLeft + width - MARGIN, bottom: offsetTop + height - 2 * MARGIN };
  }
}

// It spans all the lines of the words, so that the list covers none of them.
function rectangleOf(view, from, to) {
  const [start, end] = [view.coordsAtPos(from, from < to ? 1 : -1), view.coordsAtPos(to, -1)];
  if (!start || !end) return start ?? end;
  const left = Math.min(start.left, end.left);
  return { left, right: left, top: start.top, bottom: end.bottom };
}
