import { button, h, iconButton, placeholder, prose, working } from "./dom.js";

export function sketchesElement(bench, space) {
  const { stamp, count, position, summary, choices, previewing, candidate, drawing, refused } = space;
  if (!count) return space.message ? placeholder("No design space.", space.message) : working("applying the rules");
  function turn(symbol, label, to) {
    const element = iconButton(symbol, label, () => bench.send("sketch", { position: (to + count) % count }));
    element.dataset.key = label;
    element.hidden = count < 2;
    return element;
  }
  const toggle = () => (previewing ? bench.send("preview", { title: null }) : bench.send("sketch", { position }));
  const choice = ([name, value]) => h("span", {}, h("span.wb-muted", {}, `${name} `), value);
  return h(
    "div.wb-body.wb-sketch",
    {},
    h(
      "div.wb-row",
      {},
      turn("‹", "Previous sketch", position - 1),
      h("strong", {}, `Sketch ${position + 1} of ${count.toLocaleString("en")}`),
      turn("›", "Next sketch", position + 1),
      h(
        "span.wb-tools",
        {},
        button("wb-button", "Preview", toggle, { "aria-pressed": previewing, "data-key": "preview" }),
        button("wb-button", drawing ? "Sampling…" : "Sample", () => bench.send("sample"), {
          title: "Draw its choices again, and finish it so that it can run",
          "data-key": "sample",
        }),
        button("wb-button.wb-primary", "Open", () => bench.send("open_sketch", { stamp }), {
          title: `Open this ${candidate ? "candidate" : "sketch"} as a branch of the history`,
          "data-key": "open",
        }),
      ),
    ),
    h("p", {}, prose(summary)),
    refused && h("p.wb-refusal", { role: "alert" }, refused),
    choices.length &&
      h("p.wb-choices", {}, h("span.wb-muted", {}, candidate ? "This candidate" : "Open choices"), choices.map(choice)),
  );
}
