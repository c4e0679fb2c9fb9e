import { h, muted } from "../../common/dom.js";
import { withMinusSign } from "./fractions.js";

/** @import { NamedMatrix } from "../../protocol.js" */

/**
 * What an entry costs: nothing, an addition, or a multiplication too.
 * @param {string} entry
 */
function costClass(entry) {
  if (entry === "0") return "wb-entry-zero";
  return entry === "1" || entry === "-1" ? "wb-entry-unit" : "wb-entry-factor";
}

/** @param {NamedMatrix} matrix */
export function matrixElement({ name, use, rows, owners, by }) {
  const lines = rows.map((entries, row) => {
    const cells = entries.map((entry, column) => {
      const owner = owners[by === "rows" ? row : column];
      return h(`td.${costClass(entry)}`, { "data-owner": owner ?? "none" }, withMinusSign(entry));
    });
    return h("tr", {}, cells);
  });
  const caption = h("figcaption", {}, h("strong", {}, name), " ", muted(use));
  return h("figure.wb-matrix", {}, caption, h("div", {}, h("table", { "aria-label": name }, h("tbody", {}, lines))));
}

/**
 * Mark the entries that belong to one point, or to none.
 * @param {Element} matrices
 * @param {number | null} position
 */
export function lightPoint(matrices, position) {
  for (const cell of matrices.querySelectorAll("td")) {
    cell.classList.toggle("wb-entry-lit", cell.dataset.owner === String(position));
  }
}
