import { Connection } from "./common/connection.js";
import { h } from "./common/dom.js";
import { followTheme } from "./dark_mode.js";
import { page } from "./page.js";
import { keepPosterCurrent } from "./snapshot.js";

/** @import { Model } from "./common/types.js" */

/**
 * @param {Connection} widget
 * @param {KeyboardEvent} event
 */
function onKey(widget, event) {
  const { target, key } = event;
  const isTyping = target instanceof HTMLInputElement && target.type === "text";
  if (isTyping && key === "Enter" && !event.isComposing) {
    // JupyterLab cancels what Enter would do in a field.
    if (target.form) target.form.requestSubmit();
    else target.dispatchEvent(new Event("change"));
    event.preventDefault();
  }
  if (!isTyping && (event.ctrlKey || event.metaKey) && key.toLowerCase() === "z") {
    widget.send({ do: event.shiftKey ? "redo" : "undo" });
    event.preventDefault();
  }
}

/** @param {{ model: Model, el: HTMLElement }} context */
function render({ model, el }) {
  const root = h("div.wb", {
    role: "group",
    "aria-label": "Loop workbench",
    // Without this, JupyterLab takes the arrows and letters for its own commands.
    "data-lm-suppress-shortcuts": "true",
  });
  const widget = new Connection(model, root);
  root.onkeydown = (event) => onKey(widget, event);
  root.addEventListener("mousedown", (event) => {
    // JupyterLab would take a shift-click for selecting a range of cells.
    if (event.shiftKey) event.stopPropagation();
  });

  widget.watch(["_toolbar"], () => {
    // A widget inside a box is not told that it is displayed, and until it is all its views are empty.
    if (!widget.get("_toolbar").stamp) {
      widget.send({ do: "show" });
    } else if (!root.hasChildNodes()) {
      root.append(...page(widget));
    }
  });
  el.append(root);
  widget.onClose(followTheme(root, el));
  return () => widget.close();
}

export default { initialize: keepPosterCurrent, render };
