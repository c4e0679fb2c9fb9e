import { button, fill, fillTabs, h, setAria, tabListElement } from "../../common/dom.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Diff, DiffFigure, DiffRow } from "../../protocol.js" */

/** @typedef {typeof BASE | typeof CURRENT} Side Its column, in a row of lines. */
const BASE = 1;
const CURRENT = 2;
const LEAST_WIDTH_FOR_TWO = 720;

/**
 * @param {DiffFigure[]} figures
 * @param {"tbody" | "tbody.wb-estimates"} group
 */
function figuresElement(figures, group) {
  const rows = figures.map(([label, base, current]) => {
    const cells = [h("th", { scope: "row" }, label), h("td", {}, base), h("td", {}, current)];
    return h(base === current ? "tr" : "tr.wb-differs", {}, cells);
  });
  return figures.length > 0 && h(group, {}, rows);
}

/** @param {Diff} diff */
function tableElement({ titles: [base, current], estimates, figures }) {
  const captions = [h("td"), h("th", { title: base }, `− ${base}`), h("th", { title: current }, `+ ${current}`)];
  const head = h("thead", {}, h("tr", {}, captions));
  return h("table", {}, head, figuresElement(estimates, "tbody.wb-estimates"), figuresElement(figures, "tbody"));
}

/**
 * @param {DiffRow} row
 * @param {Side} side
 */
function lineElement(row, side) {
  const [kind] = row;
  if (kind === "gap") return h("div.wb-line.wb-gap", {}, "⋯");
  const line = h("div.wb-line", { innerHTML: row[side] || "\n" });
  if (kind === "same") return line;
  if (row[side] === null) line.classList.add("wb-absent");
  else line.classList.add(side === BASE ? "wb-removed" : "wb-added");
  return line;
}

/**
 * @param {DiffRow[]} rows
 * @param {Side} side
 */
function sideElement(rows, side) {
  const lines = rows.map((row) => lineElement(row, side));
  return h("div.wb-side", { tabIndex: 0 }, h("div.wb-lines", {}, lines));
}

/**
 * One text, in which each run of changes has its old lines and then its new ones.
 * @param {DiffRow[]} rows
 */
function unifiedElement(rows) {
  const lines = [];
  const added = [];
  for (const row of rows) {
    if (row[0] !== "changed") {
      lines.push(...added.splice(0), lineElement(row, CURRENT));
      continue;
    }
    if (row[BASE] !== null) lines.push(lineElement(row, BASE));
    if (row[CURRENT] !== null) added.push(lineElement(row, CURRENT));
  }
  return h("div.wb-side.wb-unified", { tabIndex: 0 }, h("div.wb-lines", {}, lines, added));
}

/**
 * The two texts, which scroll together, or one where there is no room for two.
 * @param {DiffRow[]} rows
 * @param {boolean} isNarrow
 */
function sidesElements(rows, isNarrow) {
  if (!rows.length) return h("p.wb-muted", {}, "They are the same. Go to another step, or make an edit.");
  if (isNarrow) return unifiedElement(rows);
  const base = sideElement(rows, BASE);
  const current = sideElement(rows, CURRENT);
  base.onscroll = () => current.scrollTo({ top: base.scrollTop });
  current.onscroll = () => base.scrollTo({ top: current.scrollTop });
  return [base, current];
}

/** @param {Connection} widget */
export function diffPane(widget) {
  const tabList = tabListElement("What to compare");
  const close = button("wb-quiet", "Close", () => widget.send({ do: "compare", step: null }));
  const figures = h("div.wb-diff-figures");
  const texts = h("div.wb-sides", { role: "tabpanel", "aria-label": "Differences" });
  const head = h("div.wb-head", {}, h("span.wb-title", {}, "Diff"), tabList, h("span.wb-tools", {}, close));
  const pane = h("section.wb-pane.wb-diff", { "aria-label": "Diff" }, head, figures, texts);
  let active = 0;
  let drawn = "";
  let isNarrow = true;

  function draw() {
    const diff = widget.get("_diff");
    pane.hidden = !diff.titles;
    if (!diff.titles) return;
    fill(figures, tableElement(diff));
    setAria(texts, "busy", !diff.tabs);
    if (!diff.tabs) return;
    const titles = diff.tabs.map(({ title }) => title);
    fillTabs(tabList, titles, active, (position) => {
      active = position;
      draw();
    });
    const { rows } = diff.tabs[active];
    const identity = JSON.stringify([rows, isNarrow]);
    if (identity === drawn) return;
    drawn = identity;
    fill(texts, sidesElements(rows, isNarrow));
  }

  widget.watch(["_diff"], draw);
  const observer = new ResizeObserver(() => {
    const wasNarrow = isNarrow;
    isNarrow = pane.offsetWidth < LEAST_WIDTH_FOR_TWO;
    if (isNarrow !== wasNarrow) draw();
  });
  observer.observe(pane, { box: "border-box" });
  widget.onClose(() => observer.disconnect());
  return pane;
}
