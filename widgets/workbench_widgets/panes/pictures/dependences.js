import { h, muted, placeholder } from "../../common/dom.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Dependence, Dependences } from "../../protocol.js" */

const HEADINGS = ["kind", "on", "blocks", "distance", "carried by"];

/**
 * @param {Connection} widget
 * @param {Dependence} dependence
 */
function rowElement(widget, { kind, source, sink, buffer, vector, loops, carried_by, key, example }) {
  /**
   * @param {HTMLElement} content
   * @param {string} [title]
   */
  const cell = (content, title = "") => h("td", { title }, content);
  return h(
    "tr",
    { title: example, onmouseenter: () => widget.point(key ? { key } : {}), onmouseleave: () => widget.point({}) },
    cell(h(`span.wb-kind.wb-${kind}`, {}, kind)),
    cell(h("code", {}, buffer)),
    cell(h("code", {}, `${source} → ${sink}`)),
    cell(h("code", {}, vector), `Over the loops ${loops}`),
    cell(carried_by ? h("code", {}, carried_by) : muted("no loop")),
  );
}

/**
 * @param {Connection} widget
 * @param {Dependences} dependences
 */
export function dependencesElement(widget, { rows, more }) {
  if (!rows.length) return placeholder("No dependences.", "The runs of these blocks may come in any order.");
  const headings = HEADINGS.map((name) => h("th", {}, name));
  const body = rows.map((row) => rowElement(widget, row));
  const table = h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body));
  return h("div.wb-dependences", {}, table, more > 0 && h("p.wb-muted", {}, `and ${more} more`));
}
