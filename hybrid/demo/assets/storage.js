// The draft in the browser's local storage, which all of its tabs share: the text, its marks and its history.

import { historyField } from "./history.js";
import { marksField } from "./marks.js";
import { EditorState } from "./vendor/codemirror.js";

const KEY = "hybrid-draft";
const FIELDS = { marks: marksField, history: historyField };

export class DraftStorage {
  #key;
  #known = null; // what this page last read or wrote
  #page = Math.random().toString(36).slice(2, 10);
  #changes = {}; // for each page that has changed the draft, how many of its changes this one holds
  #deletions = 0;

  // With a login, each user has a draft of their own.
  constructor(user) {
    this.#key = user ? `${KEY}:${user}` : KEY;
    if (user && read(this.#key) === null) this.#claimOwnerless();
  }

  // Release 0.1.0 stored one draft for all users, with no count of `changes`. The first to log in gets it.
  #claimOwnerless() {
    try {
      const stored = read(KEY);
      if (stored === null || JSON.parse(stored).changes) return;
      localStorage.setItem(this.#key, stored);
      localStorage.removeItem(KEY);
    } catch {} // it then stays where it is
  }

  // Null if nothing new is stored. Otherwise its `state`, and whether that `supersedes` this page's: it does unless it
  // was saved in ignorance of a change here. If the rest is unreadable, the text alone is taken.
  load(extensions) {
    const stored = read(this.#key);
    if (stored === null || stored === this.#known) return null;
    this.#known = stored;
    let saved = { doc: stored };
    let state;
    try {
      saved = JSON.parse(stored) ?? {};
      state = EditorState.fromJSON(saved, { extensions }, FIELDS);
    } catch {
      state = EditorState.create({ doc: String(saved.doc ?? ""), extensions });
    }

    const { changes = {}, deletions = 0 } = saved;
    if (deletions > this.#deletions) [this.#changes, this.#deletions] = [{}, deletions];
    const unseen = Object.entries(this.#changes).filter(([page, count]) => count > (changes[page] ?? 0));
    this.#changes = { ...changes, ...Object.fromEntries(unseen) };
    return { state, supersedes: !unseen.length };
  }

  countChange() {
    this.#changes[this.#page] = (this.#changes[this.#page] ?? 0) + 1;
  }

  // The next save then supersedes whatever the other tabs hold.
  countDeletion() {
    [this.#changes, this.#deletions] = [{}, this.#deletions + 1];
  }

  // How much was saved: "all", "recent" if there is no room for the furthest steps of the history, or "nothing".
  save(state) {
    const draft = { ...state.toJSON(FIELDS), changes: this.#changes, deletions: this.#deletions };
    const { done, undone } = draft.history;
    const all = Math.max(done.length, undone.length);
    for (let steps = all; ; steps = Math.floor(steps / 2)) {
      const nearest = (list) => list.slice(Math.max(list.length - steps, 0));
      if (this.#write({ ...draft, history: { done: nearest(done), undone: nearest(undone) } })) return steps === all ? "all" : "recent";
      if (!steps) return "nothing";
    }
  }

  #write(draft) {
    const stored = JSON.stringify(draft);
    try {
      localStorage.setItem(this.#key, stored);
    } catch {
      return false;
    }
    this.#known = stored;
    return true;
  }
}

function read(key) {
  try {
    return localStorage.getItem(key);
  } catch {
    return null;
  }
}
