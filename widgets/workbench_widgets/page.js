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
import { sweepButton, sweepPane } from "./panes/sweep/sweep.js";
import { toolbarPane } from "./panes/toolbar/toolbar.js";
import { tuningPane } from "./panes/tuning/tuning.js";

/** @import { Connection } from "./common/connection.js" */

// A pane is a function that returns its element, and redraws it when the views that it watches change.
const GRID = [tuningPane, sweepPane, graphPane, codePane, editorPane, advicePane, historyPane, latencyPane, diffPane];

/** @param {Connection} widget */
export function page(widget) {
  const bars = [toolbarPane(widget, estimateBar(widget), sweepButton(widget)), earlierPane(widget)];
  const panes = GRID.map((pane) => pane(widget));
  return [...bars, h("div.wb-grid", {}, panes)];
}
