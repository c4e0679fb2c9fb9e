import { clamp } from "../../common/numbers.js";
import { text } from "../../common/svg.js";

/** @import { IterationSpace, Point, Tick } from "../../protocol.js" */

/** @typedef {{ name: string, ticks: Tick[], pitch: number }} Axis Its ticks are in cells, each `pitch` pixels long. */
/** @typedef {{ points: Point[], tiles: string[], horizontal: Axis, vertical: Axis }} Layout */

export const CELL = 44;
const SMALLEST_CELL = 29;
const ROOM = { width: 500, height: 300 }; // a long axis is packed closer, so that its numbers can still be read

/** @param {number[]} values */
function extent(values) {
  return Math.max(...values) - Math.min(...values) + 1;
}

/** @param {IterationSpace} space */
function sizeOf({ points }) {
  return { columns: extent(points.map(({ x }) => x)), rows: extent(points.map(({ y }) => y)) };
}

/**
 * A space that is far taller than wide is turned on its side.
 * @param {IterationSpace} space
 * @returns {IterationSpace}
 */
function turnedToFit(space) {
  const { columns, rows } = sizeOf(space);
  if (rows <= Math.max(14, 1.6 * columns)) return space;
  return {
    ...space,
    points: space.points.map((point) => ({ ...point, x: point.y, y: point.x })),
    tiles: space.tiles.map((outline) => outline.map(([x1, y1, x2, y2]) => [y1, x1, y2, x2])),
    x_label: space.y_label,
    y_label: space.x_label,
    x_ticks: space.y_ticks,
    y_ticks: space.x_ticks,
  };
}

/**
 * An iteration space in pixels. Each tile is the data of a path.
 * @param {IterationSpace} given
 * @returns {Layout}
 */
export function layOut(given) {
  const space = turnedToFit(given);
  const { columns, rows } = sizeOf(space);
  const widestCell = rows > 8 ? 58 : CELL;
  const dx = clamp(ROOM.width / columns, SMALLEST_CELL, widestCell);
  const dy = clamp(ROOM.height / rows, SMALLEST_CELL, CELL);
  const tiles = space.tiles.map((outline) => {
    const segments = outline.map(([x1, y1, x2, y2]) => `M${x1 * dx},${y1 * dy}L${x2 * dx},${y2 * dy}`);
    return segments.join("");
  });
  return {
    points: space.points.map((point) => ({ ...point, x: point.x * dx, y: point.y * dy })),
    tiles,
    horizontal: { name: space.x_label, ticks: space.x_ticks, pitch: dx },
    vertical: { name: space.y_label, ticks: space.y_ticks, pitch: dy },
  };
}

/**
 * The first and the last pixel of the cells along an axis.
 * @param {Axis} axis
 * @param {number[]} centres of the points
 */
function span({ ticks, pitch }, centres) {
  const all = [...centres, ...ticks.map(([at]) => at * pitch)];
  return [Math.min(...all) - pitch / 2, Math.max(...all) + pitch / 2];
}

/**
 * The axes' names and numbers, and the box that holds the whole picture.
 * @param {Layout} layout
 */
export function frameOf({ points, horizontal, vertical }) {
  const xs = points.map(({ x }) => x);
  const ys = points.map(({ y }) => y);
  const [left, right] = span(horizontal, xs);
  const [top, bottom] = span(vertical, ys);
  const longestNumber = Math.max(0, ...vertical.ticks.map(([, label]) => label.length));
  const numbersWidth = 12 + 7 * longestNumber;
  const headroom = vertical.ticks.length > 1 ? 9 : 24; // a single row's arrows arch over it
  const horizontalName = horizontal.name && `${horizontal.name} →`;
  const verticalName = vertical.name && `${vertical.name} ↓`;
  const marks = [
    horizontal.ticks.map(([at, label]) => text(at * horizontal.pitch, top - headroom, label)),
    vertical.ticks.map(([at, label]) => text(left - 6, at * vertical.pitch, label, "end")),
    text((left + right) / 2, top - headroom - 15, horizontalName, "middle", "wb-axis-name"),
    text(left - numbersWidth, (top + bottom) / 2, verticalName, "end", "wb-axis-name"),
  ];
  const x = left - numbersWidth - 7.5 * verticalName.length;
  const y = top - headroom - 24;
  return { marks, box: { x, y, width: right + 8 - x, height: bottom + headroom - 6 - y } };
}
