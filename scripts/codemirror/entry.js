// What the editor uses of CodeMirror.
export { Annotation, ChangeSet, EditorSelection, EditorState, Prec, StateEffect, StateField } from "@codemirror/state";
export { Decoration, EditorView, keymap, layer, placeholder, runScopeHandlers, showTooltip, tooltips } from "@codemirror/view";
export { insertNewline, standardKeymap } from "@codemirror/commands";
export { forEachDiagnostic, linter, setDiagnostics } from "@codemirror/lint";
