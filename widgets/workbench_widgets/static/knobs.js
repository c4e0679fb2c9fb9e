import { button, h, menu, prose } from "./dom.js";

const MOST_CHIPS = 9;

function knobElements(bench, { name, options, chosen }) {
  const choose = (position) => bench.send("knob", { name, position: Number(position) });
  const chip = (label, position) =>
    button("wb-chip", label, () => choose(position), {
      "aria-pressed": position === chosen,
      "data-key": `${name} ${position}`,
    });
  const control =
    options.length > MOST_CHIPS ? menu(name, [...options.entries()], chosen, choose) : options.map(chip);
  return [h("code", {}, name), h("span.wb-group", { role: "group", "aria-label": name }, control)];
}

export function knobsElement(bench, { knobs, size, is_default, edited, refusal }) {
  const note = edited ? "Turning a knob starts a branch without your edits." : `${size} configurations`;
  const reset = button("wb-quiet", "Default", () => bench.send("default_knobs"), { disabled: is_default && !edited });
  return h(
    "div.wb-body",
    {},
    h("div.wb-knobs", {}, knobs.flatMap((knob) => knobElements(bench, knob))),
    refusal && h("p.wb-refusal", { role: "alert" }, h("span", {}, h("strong.wb-bad", {}, "Refused. "), prose(refusal))),
    h("div.wb-row.wb-muted", {}, note, h("span.wb-tools", {}, reset)),
  );
}
