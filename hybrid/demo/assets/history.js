// Undo and Redo, which forget nothing: every text that the editor has shown stays within their reach.
//
// CodeMirror's own history drops what was undone at the next keystroke, and its oldest steps, and can't store marks.
// Here a new change first moves the undone steps into the past, so Undo passes through them again.
//
// A draft is a `doc`, its `marks` and a `selection`. A step leads from one draft to the next. It has the `changes`, the
// `startSelection` to restore, and `marks` if those don't follow from the changes.

import { changesDraft, marksField, moved, sameMarks, setMarks } from "./marks.js";
import { Annotation, ChangeSet, EditorSelection, EditorView, StateEffect, StateField } from "./vendor/codemirror.js";

const PAUSE = 500; // ms between keystrokes, after which typing starts a new step

export const byWriter = Annotation.define(); // its value is the Writer, all of whose changes are one step
const setHistory = StateEffect.define();

export const historyField = StateField.define({
  create: () => ({ done: [], undone: [] }),
  update(history, transaction) {
    const given = transaction.effects.find((effect) => effect.is(setHistory));
    return given?.value ?? (changesDraft(transaction) ? recorded(history, transaction) : history);
  },
  toJSON: ({ done, undone }) => ({ done, undone }),
  fromJSON: ({ done, undone }) => ({ done: parsed(done), undone: parsed(undone) }),
});

export const undo = (view) => travel(view, "done", "undone");
export const redo = (view) => travel(view, "undone", "done");

// The browser's own Undo and Redo, as in its Edit menu or on a phone's keyboard.
export const browsersCommands = EditorView.domEventHandlers({
  beforeinput({ inputType }, view) {
    const command = { historyUndo: undo, historyRedo: redo }[inputType];
    command?.(view);
    return Boolean(command);
  },
});

// Put the texts that only `other` has into this view's history, where Undo comes to them first.
export function absorb(view, other) {
  const known = new Set(allDrafts(view.state).map(({ doc }) => doc.toString()));
  const missing = allDrafts(other).filter(({ doc }) => !known.has(doc.toString()));
  const path = [draftOf(view.state), ...missing, draftOf(view.state)];
  const detour = missing.length ? path.slice(1).map((draft, index) => jump(draft, path[index])) : [];
  const { done, undone } = view.state.field(historyField);
  view.dispatch({ effects: setHistory.of({ done: [...done, ...detour], undone }) });
}

function travel(view, from, to) {
  const [history, draft] = [view.state.field(historyField), draftOf(view.state)];
  const step = history[from].at(-1);
  if (!step) return;
  const { marks, selection } = follow(draft, step);
  const next = { [from]: history[from].slice(0, -1), [to]: [...history[to], reversed(draft, step)] };
  view.dispatch({ changes: step.changes, selection, effects: [setMarks.of(marks), setHistory.of(next)], scrollIntoView: true });
}

function recorded(history, transaction) {
  const [before, after] = [draftOf(transaction.startState), draftOf(transaction.state)];
  const back = transaction.changes.invert(before.doc);
  const latest = { author: authorOf(transaction), time: Date.now() };
  if (joins(history, transaction, latest)) {
    const previous = history.done.at(-1);
    const step = stepBetween(after, follow(before, previous), back.compose(previous.changes));
    return { done: [...history.done.slice(0, -1), step], undone: [], latest };
  }
  return { done: [...history.done, ...revisited(before, history.undone), stepBetween(after, before, back)], undone: [], latest };
}

// The past that this draft would have if all were redone, and then changed back in one step.
function revisited(start, undone) {
  if (!undone.length) return [];
  const steps = [];
  let [draft, changes] = [start, ChangeSet.empty(start.doc.length)];
  for (const step of undone.toReversed()) {
    steps.push(reversed(draft, step));
    [draft, changes] = [follow(draft, step), changes.compose(step.changes)];
  }
  return [...steps, stepBetween(start, draft, changes)];
}

function authorOf(transaction) {
  return transaction.annotation(byWriter) ?? ["input.type", "delete"].find((event) => transaction.isUserEvent(event));
}

// Whether a change is part of the latest step. One that removes what that step typed is not, or those words would be lost.
function joins({ done, latest }, transaction, { author, time }) {
  if (!author || author !== latest?.author) return false;
  if (transaction.annotation(byWriter)) return true;
  if (transaction.isUserEvent("input.type.compose") && !transaction.isUserEvent("input.type.compose.start")) return true;
  let continues = time - latest.time < PAUSE;
  transaction.changes.iterChangedRanges((from, to) => {
    continues &&= done.at(-1).changes.touchesRange(from, to) && (author === "delete" || from === to);
  });
  return continues;
}

// Every draft that Undo and Redo can reach, oldest first.
function allDrafts(state) {
  function along(steps) {
    let draft = draftOf(state);
    return steps.toReversed().map((step) => (draft = follow(draft, step)));
  }
  const { done, undone } = state.field(historyField);
  return [...along(done).reverse(), draftOf(state), ...along(undone)];
}

function draftOf(state) {
  return { doc: state.doc, marks: state.field(marksField), selection: state.selection };
}

function follow({ doc, marks }, step) {
  return { doc: step.changes.apply(doc), marks: step.marks ?? moved(marks, step.changes), selection: step.startSelection };
}

function stepBetween(start, end, changes) {
  const step = { changes, startSelection: end.selection };
  return sameMarks(moved(start.marks, changes), end.marks) ? step : { ...step, marks: end.marks };
}

// The step that comes back to `draft` after `step`.
function reversed(draft, step) {
  return stepBetween(follow(draft, step), draft, step.changes.invert(draft.doc));
}

// A step between any two drafts. It leaves out what their texts share at each end, to spare the browser's storage.
function jump(start, end) {
  const [old, text] = [start.doc.toString(), end.doc.toString()];
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  const change = { from: head, to: old.length - tail, insert: text.slice(head, text.length - tail) };
  return stepBetween(start, end, ChangeSet.of(change, old.length));
}

// This is also the form in which CodeMirror stores a history. That has entries for moves of the caret, which are skipped.
function parsed(steps) {
  return steps
    .filter(({ changes }) => changes)
    .map(({ changes, startSelection, marks }) => ({
      changes: ChangeSet.fromJSON(changes),
      startSelection: EditorSelection.fromJSON(startSelection),
      marks,
    }))
    .filter(({ changes, marks }) => !changes.empty || marks);
}
