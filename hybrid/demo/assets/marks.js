// Which parts of the draft are blanks, and which are the model's words. It is part of the editor's state and history.
//
// A mark has `from`, `to` and a `kind`: a "fill" stands in a blank until that is filled again, a "kept" one stays, and
// "written" text is a continuation. A fill, kept or not, also has the `marker` that it replaced. In a stored draft, one may
// have the visitor's `original` words.

import { Decoration, EditorView, StateEffect, StateField } from "./vendor/codemirror.js";

export const setMarks = StateEffect.define();

export const marksField = StateField.define({
  create: () => [],
  update: (marks, transaction) =>
    transaction.effects.findLast((effect) => effect.is(setMarks))?.value ?? moved(marks, transaction.changes),
  toJSON: (marks) => marks,
  fromJSON: (marks) => marks,
});

export const changesDraft = ({ docChanged, effects }) => docChanged || effects.some((effect) => effect.is(setMarks));

export const sameMarks = (one, other) => JSON.stringify(one) === JSON.stringify(other);

// The marks after a change of the text. A fill that is edited becomes the visitor's own words.
export function moved(marks, changes) {
  if (changes.empty) return marks;
  const result = [];
  changes.iterGaps((oldStart, newStart, length) => {
    for (const mark of marks) {
      const [from, to] = [Math.max(mark.from, oldStart), Math.min(mark.to, oldStart + length)];
      const survives = mark.kind === "written" ? from < to : from === mark.from && to === mark.to;
      if (survives) result.push({ ...mark, from: from + newStart - oldStart, to: to + newStart - oldStart });
    }
  });
  return result;
}

// The marks with this one in place of any that it overlaps. Continuations that touch become one.
export function withMark(marks, mark) {
  const others = marks.flatMap((other) => {
    if (other.to <= mark.from || other.from >= mark.to) return other;
    if (other.kind !== "written") return [];
    return [{ ...other, to: mark.from }, { ...other, from: mark.to }].filter(({ from, to }) => from < to);
  });
  const before = others.find((other) => other.to === mark.from && other.kind === "written" && mark.kind === "written");
  return [...others.filter((other) => other !== before), { ...mark, from: (before ?? mark).from }].sort(byPlace);
}

// Every blank in order: the fills, and as kind "open" the markers that the visitor typed. Each has its `text`.
export function blanksOf(state, pattern) {
  const [text, marks] = [state.doc.toString(), state.field(marksField)];
  const blanks = marks.filter((mark) => mark.marker);
  // The whole text is searched, since emphasis may have a mark inside it. What is marked is never part of a marker.
  let searched = "";
  for (const { from, to } of marks) searched += text.slice(searched.length, from) + text.slice(from, to).replace(/[_{|}]/g, "x");
  for (const { 0: marker, index: from } of (searched + text.slice(searched.length)).matchAll(pattern)) {
    const to = from + marker.length;
    if (marks.every((mark) => mark.to <= from || mark.from >= to)) blanks.push({ from, to, kind: "open", marker });
  }
  return blanks.sort(byPlace).map((blank) => ({ ...blank, text: text.slice(blank.from, blank.to) }));
}

export function marking(pattern) {
  const highlights = EditorView.decorations.compute(["doc", marksField], (state) => {
    const written = state.field(marksField).filter((mark) => mark.kind === "written");
    const highlight = ({ from, to, kind }) => Decoration.mark({ tagName: "mark", class: `hy-${kind}` }).range(from, to);
    return Decoration.set([...blanksOf(state, pattern), ...written].map(highlight), true);
  });
  return [marksField, highlights];
}

const byPlace = (one, other) => one.from - other.from;
