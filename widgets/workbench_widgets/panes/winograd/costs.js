import { h, muted } from "../../common/dom.js";

/** @import { StageBits, VariantCosts } from "../../protocol.js" */

const COUNTED = "A transform's are for one tile of one channel, and the product's for each pair of channels.";

const COLUMNS = [
  ["mul", "Multiplications. A factor of 0 or ±1 takes none."],
  ["add", "Additions"],
  ["instr.", "Instructions. A multiply-add is one."],
];

/** @param {VariantCosts} costs */
function countsTable({ stages }) {
  const headings = COLUMNS.map(([label, title]) => h("th", { scope: "col", title }, label));
  const head = h("tr", {}, h("td", {}, muted("For one tile")), headings);
  const rows = stages.map(({ name, multiplications, additions, instructions, once }) => {
    const label = h("th", { scope: "row" }, name, once && muted(" once"));
    return h("tr", {}, label, h("td", {}, multiplications), h("td", {}, additions), h("td", {}, instructions));
  });
  return h("table.wb-counts", { title: COUNTED, "aria-label": "Operations" }, h("tbody", {}, head, rows));
}

/** @param {StageBits[]} stages */
function bitsElement(stages) {
  const widest = Math.max(...stages.flatMap(({ bits, room }) => [bits, room]));
  const rows = stages.map(({ name, bits, room }) => {
    const overflows = bits > room;
    const used = h("span.wb-bar", { style: `width: ${(100 * bits) / room}%` });
    used.classList.toggle("wb-overflows", overflows);
    const held = h("span.wb-bits-room", { style: `width: ${(100 * room) / widest}%` }, used);
    const count = h(overflows ? "strong.wb-bad" : "span", {}, String(bits));
    return [h("span.wb-what", { title: name }, name), h("span", {}, held), h("span", {}, count, muted(` of ${room}`))];
  });
  return h("div.wb-bits", { role: "group", "aria-label": "Bits" }, rows);
}

/** @param {VariantCosts} costs */
function accuracy({ error, bits }) {
  if (!error) return [muted("Bits for the worst inputs"), bitsElement(bits)];
  const title = "The norm of the error over that of the float64 result, on uniform data in ±1";
  const figure = h("strong.wb-variant-error", {}, error.value);
  return [
    h("p", { title }, figure, " relative error", error.inaccurate && h("span.wb-bad", {}, ", inaccurate")),
    h("p.wb-muted", {}, error.comparison),
  ];
}

/**
 * The error or the bits, and the operations.
 * @param {VariantCosts} costs
 */
export function costsElements(costs) {
  return [h("div.wb-accuracy", {}, accuracy(costs)), countsTable(costs), h("p.wb-muted", {}, costs.note)];
}
