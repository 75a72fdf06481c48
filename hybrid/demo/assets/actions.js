// What the editor's buttons and shortcuts do. Each action gets the editor.

import { redo, undo } from "./history.js";
import { Problem } from "./job.js";
import { marksField, setMarks } from "./marks.js";
import { SENTENCE_END, beside, trimmed } from "./writer.js";

const NO_BLANK = "The text has no blank. Put ___ where words should go, or {this|that} to rank choices.";
const EMPHASIS = "Underscores round words are emphasis. To have blanks there, write [MASK].";
const wordCharacter = /[\p{L}\p{N}\p{M}]/u;

export const ACTIONS = {
  fill: (editor) => once(editor, "fill", fillBlanks),
  choices: (editor) => (editor.view.focus(), editor.choices.openAtCaret()),
  stop: (editor) => editor.job.stop(),
  undo: (editor) => undo(editor.view),
  redo: (editor) => redo(editor.view),
  unignore: (editor) => editor.slips.forgetIgnored(),

  // It never starts inside a blank.
  write(editor) {
    const caret = editor.view.state.selection.main.to;
    const inside = editor.blanks.find(({ from, to }) => from < caret && caret < to);
    editor.view.focus();
    once(editor, "write", (writer) => writer.write(inside?.to ?? caret));
  },

  // The model's words become plain text.
  accept({ view }) {
    if (view.state.field(marksField).length) view.dispatch({ effects: setMarks.of([]) });
  },

  nextSlip({ view, slips, choices, job }) {
    const { shown } = slips;
    const slip = shown.find(({ from }) => from > view.state.selection.main.head) ?? shown[0];
    if (!slip) return job.busy || job.end("No slip is underlined.");
    view.dispatch({ selection: { anchor: slip.from } });
    view.focus();
    choices.openSlip(slip);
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
  delete: (editor) => editor.deleteDraft(),
};

// A second press while the action is at work, as in a double tap, does nothing.
function once(editor, name, work) {
  if (!(editor.job.busy && editor.atWork === name)) editor.withModel(work, name);
}

// The open blanks, jointly with the model's fills in their sentences. With none open, the model's fills again.
function fillBlanks(writer) {
  const { editor, state } = writer;
  const open = editor.blanks.filter(({ kind }) => kind === "open");
  const blanks = open.length
    ? beside(editor, open, SENTENCE_END, ({ kind }) => kind !== "kept")
    : editor.blanks.filter(({ kind }) => kind === "fill");
  if (!blanks.length) throw new Problem(state.doc.toString().includes("___") ? `${NO_BLANK} ${EMPHASIS}` : NO_BLANK);
  return writer.fill(blanks.length > editor.limits.blanks && open.length ? open : blanks);
}
