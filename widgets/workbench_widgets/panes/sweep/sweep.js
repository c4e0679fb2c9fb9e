import { button, h } from "../../common/dom.js";

/** @import { Connection } from "../../common/connection.js" */

/** @param {Connection} widget */
export function sweepButton(widget) {
  return button("wb-button", "Sweep", () => widget.send({ do: "sweeper", open: !widget.get("_sweep").stamp }));
}

/** @param {Connection} widget */
export function sweepPane(widget) {
  const pane = h("section.wb-pane.wb-sweep", { "aria-label": "Sweep" });
  widget.watch(["_sweep"], () => {
    pane.hidden = !widget.get("_sweep").stamp;
  });
  return pane;
}
