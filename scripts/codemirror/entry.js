// What the editor uses of CodeMirror.
export { Annotation, ChangeSet, EditorSelection, EditorState, StateEffect, StateField } from "@codemirror/state";
export { Decoration, EditorView, keymap, placeholder, runScopeHandlers } from "@codemirror/view";
export { insertNewline, standardKeymap } from "@codemirror/commands";
