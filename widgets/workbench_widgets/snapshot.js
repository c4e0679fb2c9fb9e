import { h } from "./common/dom.js";

/** @import { Connection } from "./common/connection.js" */
/** @import { CellOutputs, Model } from "./common/types.js" */
/** @import { Poster } from "./protocol.js" */

/**
 * @param {CellOutputs} outputs
 * @param {Poster} poster
 */
function replacePicture(outputs, { data, metadata }) {
  for (let index = 0; index < outputs.length; index++) {
    const output = outputs.get(index);
    const isOurs = output.metadata.workbench_picture === metadata.workbench_picture;
    if (isOurs && output.data["image/png"] !== data["image/png"]) {
      outputs.set(index, { output_type: "display_data", data, metadata });
    }
  }
}

/**
 * Write the newest picture into the notebook's own outputs, which a reloaded page no longer does by itself.
 * @param {{ model: Model }} context
 */
export function keepPosterCurrent({ model }) {
  function write() {
    const poster = model.get("_poster");
    const cells = model.widget_manager?.context?.model?.cells;
    if (!poster.data || !cells) return;
    for (const { outputs } of cells) {
      if (outputs) replacePicture(outputs, poster);
    }
  }
  model.on("change:_poster", write);
  write();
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
