// What the editor uses of CodeMirror.
export { Annotation, EditorState, StateEffect, StateField, Transaction } from "@codemirror/state";
export { Decoration, EditorView, keymap, placeholder, runScopeHandlers } from "@codemirror/view";
export {
  history, historyField, insertNewline, invertedEffects, isolateHistory, redo, redoDepth, standardKeymap, undo, undoDepth,
} from "@codemirror/commands";
