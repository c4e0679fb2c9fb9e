import { h } from "./common/dom.js";

/** @import { Connection } from "./common/connection.js" */
/** @import { Model } from "./common/types.js" */

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";

/**
 * The outputs that hold this widget's picture. Only JupyterLab and Jupyter Notebook let a widget see them.
 * @param {Model} model
 */
function* pictureOutputs(model) {
  const { picture } = model.get("_pulse");
  if (!picture) return;
  for (const { outputs } of model.widget_manager?.context?.model?.cells ?? []) {
    for (let index = 0; outputs && index < outputs.length; index++) {
      if (outputs.get(index).metadata.workbench_picture === picture) yield { outputs, index };
    }
  }
}

/**
 * Write the newest picture into the notebook's own outputs, which a reloaded page no longer does by itself.
 * @param {Model} model
 */
export function keepPosterCurrent(model) {
  function write() {
    const { data, metadata } = model.get("_poster");
    if (!data) return;
    for (const { outputs, index } of pictureOutputs(model)) {
      if (outputs.get(index).data["image/png"] === data["image/png"]) continue;
      outputs.set(index, { output_type: "display_data", data, metadata });
    }
  }
  model.on("change:_poster", write);
  write();
}

/**
 * Where the page shows the picture, have it draw the widget's output again. After a reload, jupyterlab_widgets 3.0.17
 * looks for a model for two seconds, and says "model not found" for good if that arrives during its last pause.
 * @param {Model} model
 */
export function redisplay(model) {
  if (!document.getElementsByClassName(model.get("_pulse").picture ?? "").length) return;
  for (const { outputs, index } of pictureOutputs(model)) {
    const before = index > 0 ? outputs.get(index - 1) : null;
    if (!before?.data[WIDGET_VIEW]) continue;
    outputs.set(index - 1, { output_type: "display_data", data: before.data, metadata: before.metadata });
  }
}

/**
 * A style that hides the saved picture. As part of a view, it is in the page exactly when the view is.
 * @param {Connection} widget
 */
export function pictureHider(widget) {
  const style = h("style");
  widget.watch(["_pulse"], () => {
    const { picture } = widget.get("_pulse");
    if (picture && !style.textContent) style.textContent = `.${CSS.escape(picture)} { display: none }`;
  });
  return style;
}
