// What the editor's buttons do. Each action gets the editor, and the button's data with its card's `blank`.

import { redo, undo } from "./history.js";
import { Problem } from "./job.js";
import { marksField, setMarks } from "./marks.js";
import { wordCharacter } from "./writer.js";

const NO_BLANK = "The text has no blank. Put ___ where words should go, or {this|that} to rank choices.";
const EMPHASIS = "Underscores round words are emphasis. To have blanks there, write [MASK].";
const LONGEST_SELECTION = 30; // words; about the most that a fill can be
const SENTENCE_END = /[.!?]["'”’)]*\s|\n/;
const PARAGRAPH_END = /\n/;

export const ACTIONS = {
  fill: (editor) => once(editor, "fill", fillBlanks),
  write: (editor) => once(editor, "write", (writer) => writer.write()),
  stop: (editor) => editor.job.stop(),
  undo: (editor) => undo(editor.view),
  redo: (editor) => redo(editor.view),

  example(editor, { text, then }) {
    const hadDraft = editor.view.state.doc.length > 0;
    editor.withModel(async (writer) => {
      writer.replaceAll(text);
      await (then === "fill" ? fillBlanks(writer) : writer.write());
      return hadDraft ? "Undo brings back the text that was here." : undefined;
    });
  },

  // The selection becomes a blank that holds the visitor's own words, so the text stays as it is until they choose.
  alternatives(editor) {
    editor.withModel(async (writer) => {
      const blank = selectedBlank(writer);
      if (blank.kind === "open") return writer.fill([blank]);
      const card = editor.find(".hy-blanks").children[editor.shownBlanks.findIndex(({ id }) => id === blank.id)];
      card?.scrollIntoView({ block: "nearest" });
      writer.touched.add(blank.id);
    });
  },

  // The spaces at the ends of a selection stay. At a caret, the blank is set apart from the words that it touches.
  blank({ view }) {
    const { state } = view;
    const { from, to } = trimmed(state, state.selection.main);
    const [before, after] = [state.sliceDoc(Math.max(from - 1, 0), from), state.sliceDoc(to, to + 1)];
    const left = from === to && (wordCharacter.test(before) || /[_.,;:!?]/.test(before)) ? " " : "";
    const right = from === to && (wordCharacter.test(after) || after === "_") ? " " : "";
    view.dispatch({
      changes: { from, to, insert: `${left}___${right}` },
      selection: { anchor: from + left.length + 3 },
      scrollIntoView: true,
    });
    view.focus();
  },

  async copy({ view, job }) {
    const say = (...message) => job.busy || job.end(...message);
    if (!view.state.doc.length) return say("There is nothing to copy."); // or the clipboard would be emptied
    try {
      await navigator.clipboard.writeText(view.state.doc.toString());
      say("Copied.");
    } catch {
      // Browsers give the clipboard only to HTTPS and to this machine.
      view.dispatch({ selection: { anchor: 0, head: view.state.doc.length } });
      view.focus();
      say("This browser won't let the page copy. The text is selected: press Ctrl+C.", true);
    }
  },

  download({ view }) {
    const href = URL.createObjectURL(new Blob([view.state.doc.toString()], { type: "text/plain;charset=utf-8" }));
    Object.assign(document.createElement("a"), { href, download: "draft.txt" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  },

  clear({ view, job }) {
    if (!view.state.doc.length) return;
    view.dispatch({ changes: { from: 0, to: view.state.doc.length } });
    job.end("Cleared. Undo brings the text back.");
  },

  askToDelete: (editor) => editor.find("dialog").showModal(),
  keep: (editor) => editor.find("dialog").close(),

  delete(editor) {
    editor.find("dialog").close();
    editor.deleteDraft();
  },

  // On a card

  choose(editor, { blank, value }) {
    editor.withModel((writer) => {
      const chosen = writer.place(blank, value, { kind: "kept" });
      return writer.fill(beside(editor, [chosen], SENTENCE_END, ({ kind }) => kind === "fill"));
    });
  },

  release(editor, { blank }) {
    editor.withModel((writer) => {
      const released = writer.place(blank, blank.text);
      return writer.fill(beside(editor, [released], SENTENCE_END, ({ kind }) => kind === "fill"));
    });
  },

  // Open blanks beside it are searched with it, or the model would read their markers as text. They stay open.
  length(editor, { blank, value }) {
    editor.withModel((writer) => {
      const isThis = ({ from }) => from === blank.from;
      const blanks = beside(editor, [blank], PARAGRAPH_END, (each) => each.kind === "open" || isThis(each));
      return writer.fill(blanks.map((each) => (isThis(each) ? { ...each, marker: value } : each)), isThis);
    });
  },

  another: (editor, { blank }) => editor.withModel((writer) => writer.another(blank)),
  weigh: (editor, { blank }) => editor.withModel((writer) => void writer.touched.add(blank.id)),

  done({ view }, { blank }) {
    const effects = setMarks.of(view.state.field(marksField).filter(({ id }) => id !== blank.id));
    view.dispatch({ effects });
  },
};

// A second press while the action is at work, as in a double tap, does nothing.
function once(editor, name, work) {
  if (editor.job.busy && editor.writer?.atWork === name) return;
  editor.withModel(async (writer) => {
    writer.atWork = name;
    await work(writer);
    writer.atWork = null;
  });
}

// The open blanks, jointly with the yellow fills of their sentences. With none open, the yellow fills again.
function fillBlanks(writer) {
  const { editor } = writer;
  const open = editor.blanks.filter(({ kind }) => kind === "open");
  const around = open.length ? open : editor.shownBlanks;
  const blanks = beside(editor, around, SENTENCE_END, ({ kind }) => kind !== "kept");
  if (!blanks.length) throw new Problem(writer.state.doc.toString().includes("___") ? `${NO_BLANK} ${EMPHASIS}` : NO_BLANK);
  return writer.fill(blanks.length > editor.limits.blanks && open.length ? open : blanks);
}

// The blanks that pass `test`, and that no `boundary` parts from one of these.
function beside(editor, blanks, boundary, test) {
  const part = ({ from }) => editor.view.state.sliceDoc(0, from).split(boundary).length;
  const parts = new Set(blanks.map(part));
  return editor.blanks.filter((blank) => parts.has(part(blank)) && test(blank));
}

// The blank at the selection, or a new one round the selected words or the word at the caret.
function selectedBlank(writer) {
  const { state, editor } = writer;
  const { main } = state.selection;
  const selected = trimmed(state, main);
  const covers = ({ from, to }) =>
    main.empty ? from <= main.head && main.head <= to : from === selected.from && to === selected.to;
  const existing = editor.blanks.find(covers);
  if (existing) return existing;

  const { from, to } = withoutUnderscores(state, (main.empty && state.wordAt(main.head)) || selected);
  const text = state.sliceDoc(from, to);
  const words = text.split(/\s+/).length;
  if (!text) throw new Problem("Select the words that you want alternatives for, or put the caret in one.");
  if (words > LONGEST_SELECTION || text.includes("\n")) {
    throw new Problem(`Select ${LONGEST_SELECTION} words at most, within one paragraph.`);
  }
  const isSentence = words > 8 || (words > 3 && /[.!?]["'”’)]?$/.test(text));
  const marker = words === 1 ? "___(word)" : isSentence ? "___(sentence)" : "___(phrase)";
  return writer.place({ from, to, marker, original: text }, text, { kind: "kept" });
}

// CodeMirror counts the underscores of emphasis as part of a word.
function withoutUnderscores(state, { from, to }) {
  const [, opening, words] = state.sliceDoc(from, to).match(/^(_*)(.*?)_*$/s);
  return { from: from + opening.length, to: from + opening.length + words.length };
}

function trimmed(state, { from, to }) {
  const text = state.sliceDoc(from, to);
  if (!text.trim()) return { from: to, to };
  return { from: to - text.trimStart().length, to: from + text.trimEnd().length };
}
