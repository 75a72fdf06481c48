// The draft in the browser's local storage: its text, marks, selection and undo history.

import { marksField } from "./marks.js";
import { EditorState, historyField } from "./vendor/codemirror.js";

const KEY = "hybrid-draft";

export class DraftStorage {
  #known = null; // what this page last read or wrote

  // Whether another of the browser's tabs has saved since.
  get changed() {
    return read() !== this.#known;
  }

  // The saved state, or null if there is none. If the rest is unreadable, the text alone is taken.
  load(extensions) {
    this.#known = read();
    if (this.#known === null) return null;
    let saved = { doc: this.#known };
    try {
      saved = JSON.parse(this.#known);
      return EditorState.fromJSON(saved, { extensions }, { marks: marksField, history: historyField });
    } catch {
      return EditorState.create({ doc: String(saved?.doc ?? ""), extensions });
    }
  }

  // Whether it could be saved. If there is no room for the history, the draft is saved without it.
  save(state) {
    for (const fields of [{ marks: marksField, history: historyField }, { marks: marksField }]) {
      const saved = JSON.stringify(state.toJSON(fields));
      try {
        localStorage.setItem(KEY, saved);
        this.#known = saved;
        return true;
      } catch {}
    }
    return false;
  }
}

function read() {
  try {
    return localStorage.getItem(KEY);
  } catch {
    return null;
  }
}
