import { h, muted } from "../../common/dom.js";
import { clamp } from "../../common/numbers.js";
import { drawing, s, text } from "../../common/svg.js";
import { legend, swatch } from "./legend.js";

/** @import { ArrayFootprint, Footprint } from "../../protocol.js" */

// By the value of a cell.
const TOUCHES = [
  { style: "wb-untouched", meaning: "" },
  { style: "wb-read", meaning: "read" },
  { style: "wb-written", meaning: "written" },
  { style: "wb-both", meaning: "read and written" },
];

/**
 * One path for all the cells of each colour, since there may be thousands.
 * @param {number[][]} cells
 * @param {number} size of a cell, with its gap
 */
function cellElements(cells, size) {
  const gap = size > 5 ? 1 : 0.5;
  const side = size - gap;
  const paths = TOUCHES.map(() => "");
  for (const [y, row] of cells.entries()) {
    for (const [x, touch] of row.entries()) paths[touch] += `M${x * size} ${y * size}h${side}v${side}h-${side}z`;
  }
  return TOUCHES.map(({ style }, touch) => s(`path.${style}`, { d: paths[touch] }));
}

/**
 * @param {ArrayFootprint} array
 * @param {number} size of a cell
 */
function arrayElement({ name, scope, shape, count, dimensions, origin, cells }, size) {
  const [firstRow, firstColumn] = origin;
  const lastRow = firstRow + cells.length - 1;
  const lastColumn = firstColumn + cells[0].length - 1;
  const width = cells[0].length * size;
  const height = cells.length * size;
  const hasRows = dimensions.length > 1;
  const indices = [
    text(0, -8, firstColumn, "start"),
    width > 40 && text(width, -8, lastColumn, "end"),
    hasRows && text(-4, 5, firstRow, "end"),
    hasRows && height > 24 && text(-4, height - 5, lastRow, "end"),
  ];
  const margin = 6 + 7 * String(lastRow).length;
  const box = { x: -margin, y: -16, width: margin + Math.max(width, 24) + 2, height: height + 18 };
  const picture = drawing(`Footprint in ${name}`, box, [cellElements(cells, size), indices]);
  picture.style.width = picture.style.maxWidth;
  picture.style.maxWidth = "100%";
  const title = [h("strong", {}, name), muted(` ${scope === "global" ? "" : scope}`)];
  const amount = h("div.wb-muted", {}, `${count.toLocaleString("en")} of ${shape.join("×") || 1}`);
  return h("figure", {}, picture, h("figcaption", { style: `margin-left: ${margin}px` }, title, amount));
}

/**
 * Flat arrays stand above each other, and others side by side.
 * @param {ArrayFootprint[]} arrays
 */
function areFlat(arrays) {
  return arrays.every(({ cells }) => cells.length <= 4);
}

/**
 * The pixels that an array's longer side may take.
 * @param {ArrayFootprint[]} arrays
 */
function roomFor(arrays) {
  if (areFlat(arrays)) return 480;
  return arrays.length > 2 ? 140 : 220;
}

/** @param {Footprint} footprint */
export function footprintElements({ arrays }) {
  const longest = Math.max(...arrays.flatMap(({ cells }) => [cells.length, cells[0].length]));
  const size = clamp(Math.floor(roomFor(arrays) / longest), 4, 20);
  const figures = arrays.map((array) => arrayElement(array, size));
  const used = new Set(arrays.flatMap(({ cells }) => cells.flat()));
  const entries = TOUCHES.map(({ style, meaning }, touch) => meaning && used.has(touch) && swatch(style, meaning));
  return [h(areFlat(arrays) ? "div.wb-arrays.wb-flat" : "div.wb-arrays", {}, figures), legend(entries)];
}
