import { Connection } from "./common/connection.js";
import { h } from "./common/dom.js";
import { advicePane } from "./panes/advice/advice.js";
import { codePane } from "./panes/code/code.js";
import { diffPane } from "./panes/diff/diff.js";
import { earlierPane } from "./panes/earlier/earlier.js";
import { editorPane } from "./panes/editor/editor.js";
import { estimateBar } from "./panes/estimate/estimate.js";
import { graphPane } from "./panes/graph/graph.js";
import { historyPane } from "./panes/history/history.js";
import { latencyPane } from "./panes/latency/latency.js";
import { toolbarPane } from "./panes/toolbar/toolbar.js";
import { tuningPane } from "./panes/tuning/tuning.js";
import { keepPosterCurrent } from "./snapshot.js";

/** @import { Model } from "./common/types.js" */

// A pane is a function that returns its element, and redraws it when the views that it watches change.
const GRID = [tuningPane, graphPane, codePane, editorPane, advicePane, historyPane, latencyPane, diffPane];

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
      const bars = [toolbarPane(widget, estimateBar(widget)), earlierPane(widget)];
      const panes = GRID.map((pane) => pane(widget));
      root.append(...bars, h("div.wb-grid", {}, panes));
    }
  });
  el.append(root);
  return () => widget.close();
}

export default { initialize: keepPosterCurrent, render };
