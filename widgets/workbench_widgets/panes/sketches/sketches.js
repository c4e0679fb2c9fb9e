import { button, h, iconButton, muted, placeholder, prose, working } from "../../common/dom.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { DesignSpace, NoDesignSpace } from "../../protocol.js" */

/**
 * @param {Connection} widget
 * @param {DesignSpace} space
 */
function controlsElement(widget, { stamp, count, position, previewing, candidate, drawing }) {
  /**
   * @param {string} symbol
   * @param {string} label
   * @param {number} by
   */
  function turn(symbol, label, by) {
    const next = (position + by + count) % count;
    const element = iconButton(symbol, label, () => widget.send({ do: "sketch", position: next }));
    element.dataset.key = label;
    element.hidden = count < 2;
    return element;
  }
  function togglePreview() {
    if (previewing) widget.send({ do: "preview", title: null });
    else widget.send({ do: "sketch", position });
  }
  const tools = [
    button("wb-button", "Preview", togglePreview, { "aria-pressed": previewing, "data-key": "preview" }),
    button("wb-button", drawing ? "Sampling…" : "Sample", () => widget.send({ do: "sample" }), {
      title: "Draw its choices again, and finish it so that it can run",
      "data-key": "sample",
    }),
    button("wb-button.wb-primary", "Open", () => widget.send({ do: "open_sketch", stamp }), {
      title: `Open this ${candidate ? "candidate" : "sketch"} as a branch of the history`,
      "data-key": "open",
    }),
  ];
  return h(
    "div.wb-row",
    {},
    turn("‹", "Previous sketch", -1),
    h("strong", {}, `Sketch ${position + 1} of ${count.toLocaleString("en")}`),
    turn("›", "Next sketch", 1),
    h("span.wb-tools", {}, tools),
  );
}

/**
 * @param {Connection} widget
 * @param {DesignSpace | NoDesignSpace} space
 */
export function sketchesElement(widget, space) {
  if ("message" in space) {
    return space.message ? placeholder("No design space.", space.message) : working("applying the rules");
  }
  const choices = space.choices.map(([name, value]) => h("span", {}, muted(`${name} `), value));
  const whose = space.candidate ? "This candidate" : "Open choices";
  return h(
    "div.wb-body.wb-sketch",
    {},
    controlsElement(widget, space),
    h("p", {}, prose(space.summary)),
    space.refused && h("p.wb-refusal", { role: "alert" }, space.refused),
    choices.length > 0 && h("p.wb-choices", {}, muted(whose), choices),
  );
}
