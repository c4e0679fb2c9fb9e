import { button, h, menu, prose } from "../../common/dom.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Choice, Knob, Knobs } from "../../protocol.js" */

const MOST_CHIPS = 9;

/**
 * A chip for each of the knob's values, or a drop-down if they are many.
 * @param {Connection} widget
 * @param {Knob} knob
 */
function knobControl(widget, { name, options, chosen }) {
  /** @param {number} position */
  const choose = (position) => widget.send({ do: "knob", name, position });
  if (options.length > MOST_CHIPS) {
    /** @type {Choice[]} */
    const choices = options.map((label, position) => [String(position), label]);
    return menu(name, choices, String(chosen), (value) => choose(Number(value)));
  }
  return options.map((label, position) =>
    button("wb-chip", label, () => choose(position), {
      "aria-pressed": position === chosen,
      "data-key": `${name} ${position}`,
    }),
  );
}

/**
 * @param {Connection} widget
 * @param {Knobs} view
 */
export function knobPanel(widget, { knobs, size, is_default, edited, refusal }) {
  const rows = knobs.map((knob) => [
    h("code", {}, knob.name),
    h("span.wb-group", { role: "group", "aria-label": knob.name }, knobControl(widget, knob)),
  ]);
  const why = refusal && h("span", {}, h("strong.wb-bad", {}, "Refused. "), prose(refusal));
  const note = edited ? "Turning a knob starts a branch without your edits." : `${size} configurations`;
  const reset = button("wb-quiet", "Default", () => widget.send({ do: "default_knobs" }));
  reset.disabled = is_default && !edited;
  return h(
    "div.wb-body",
    {},
    h("div.wb-knobs", {}, rows),
    why && h("p.wb-refusal", { role: "alert" }, why),
    h("div.wb-row.wb-muted", {}, note, h("span.wb-tools", {}, reset)),
  );
}
