/** @import { Connection } from "./common/connection.js" */

/**
 * The notebook keeps its chords that the widget has no use for, such as Ctrl+S and Shift+Enter, and Escape.
 * @param {KeyboardEvent} event
 */
function isForTheNotebook(event) {
  if (event.defaultPrevented) return false;
  const runsTheCell = event.key === "Enter" && (event.shiftKey || event.altKey);
  return event.ctrlKey || event.metaKey || runsTheCell || event.key === "Escape";
}

/**
 * @param {Connection} widget
 * @param {KeyboardEvent} event
 */
function onKey(widget, event) {
  const { target, key } = event;
  const isTyping = target instanceof HTMLInputElement && ["text", "search", "number"].includes(target.type);
  if (isTyping && key === "Enter" && !event.isComposing && !event.defaultPrevented) {
    // JupyterLab cancels what Enter would do in a field.
    if (target.form) target.form.requestSubmit();
    else target.dispatchEvent(new Event("change"));
    event.preventDefault();
  }
  if (!isTyping && (event.ctrlKey || event.metaKey) && key.toLowerCase() === "z") {
    widget.send({ do: event.shiftKey ? "redo" : "undo" });
    event.preventDefault();
  }
  // VS Code and marimo act on every key that reaches them, and would undo, add or delete a cell.
  if (!isForTheNotebook(event)) event.stopPropagation();
}

/**
 * Give the widget its shortcuts, and keep its keys and shift-clicks from the notebook.
 * @param {Connection} widget
 */
export function takeKeys(widget) {
  const { root } = widget;
  // JupyterLab sees a key before the widget does, and would take the arrows and letters for its own commands.
  root.setAttribute("data-lm-suppress-shortcuts", "true");
  root.addEventListener("keydown", (event) => onKey(widget, event));
  root.addEventListener("mousedown", (event) => {
    // JupyterLab would take a shift-click for selecting a range of cells.
    if (event.shiftKey) event.stopPropagation();
  });
}
