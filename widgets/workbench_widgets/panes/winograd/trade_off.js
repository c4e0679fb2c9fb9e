import { fill, h, muted, placeholder, working } from "../../common/dom.js";
import { range } from "../../common/numbers.js";
import { drawing, s, text } from "../../common/svg.js";
import { withMinusSign } from "./fractions.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { FoundPoints, SearchedPoints } from "../../protocol.js" */

const BOX = { x: 0, y: 0, width: 320, height: 160 };
const PLOT = { left: 46, right: 312, top: 8, bottom: 128 };
const MARGIN = 0.08;
const MOST_TICKS = 5;

/**
 * A function from a value to its place between `from` and `to`, which leaves a margin around `values`.
 * @param {number[]} values
 * @param {number} leastSpan
 * @param {number} from
 * @param {number} to
 */
function scale(values, leastSpan, from, to) {
  const middle = (Math.min(...values) + Math.max(...values)) / 2;
  const span = Math.max(Math.max(...values) - Math.min(...values), leastSpan) * (1 + 2 * MARGIN);
  const least = middle - span / 2;
  /** @param {number} value */
  const at = (value) => from + ((value - least) / span) * (to - from);
  return { at, least, most: least + span };
}

/**
 * @param {number} least
 * @param {number} most
 */
function wholeTicks(least, most) {
  const step = [1, 2, 5, 10, 20, 50, 100].find((size) => (most - least) / size <= MOST_TICKS) ?? 500;
  const first = Math.ceil(least / step);
  return range(Math.floor(most / step) - first + 1).map((position) => (first + position) * step);
}

/**
 * Round numbers between two powers of ten, the roundest of which there are at least three.
 * @param {number} least
 * @param {number} most
 */
function logarithmicTicks(least, most) {
  const powers = range(Math.ceil(most) - Math.floor(least) + 1).map((position) => Math.floor(least) + position);
  /** @param {number[]} factors */
  const within = (factors) =>
    powers
      .flatMap((power) => factors.map((factor) => power + Math.log10(factor)))
      .filter((tick) => least <= tick && tick <= most);
  const candidates = [[1], [1, 3], [1, 2, 5], [1, 1.5, 2, 3, 4, 6, 8]].map(within);
  const ticks = candidates.find((found) => found.length >= 3) ?? candidates[3];
  return ticks.filter((_, position) => position % Math.ceil(ticks.length / MOST_TICKS) === 0);
}

/** @param {FoundPoints} found */
function described({ points, text: figure, cost, scaled }) {
  return `${withMinusSign(points)}${scaled ? ", scaled" : ""}: ${figure}, ${cost} instructions`;
}

/**
 * @param {SearchedPoints} search
 * @param {FoundPoints[]} found
 * @param {(position: number) => void} choose
 */
function chart({ measure, own }, found, choose) {
  const isError = measure === "error";
  /** @param {{ value: number }} each */
  const height = ({ value }) => (isError ? Math.log10(value) : value);
  const all = own ? [...found, own] : found;
  const costs = all.map(({ cost }) => cost);
  const x = scale(costs, 4, PLOT.left, PLOT.right);
  const y = scale(all.map(height), isError ? 0.35 : 2, PLOT.bottom, PLOT.top);

  const rows = (isError ? logarithmicTicks : wholeTicks)(y.least, y.most).map((tick) => [
    s("line.wb-gridline", { x1: PLOT.left, x2: PLOT.right, y1: y.at(tick), y2: y.at(tick) }),
    text(PLOT.left - 4, y.at(tick), isError ? (10 ** tick).toExponential(1).replace(".0", "") : `${tick} bits`, "end"),
  ]);
  const columns = wholeTicks(x.least, x.most).map((tick) => text(x.at(tick), PLOT.bottom + 9, tick));
  const axes = s("path.wb-axis", { d: `M${PLOT.left} ${PLOT.top}V${PLOT.bottom}H${PLOT.right}` });
  const caption = text((PLOT.left + PLOT.right) / 2, PLOT.bottom + 24, "instructions, input and output");

  const dots = found.map((each, position) => {
    const dot = s("circle.wb-found", { cx: x.at(each.cost), cy: y.at(height(each)), r: 4, title: described(each) });
    dot.onclick = () => choose(position);
    return dot;
  });
  const ring = own && s("circle.wb-own-points", { cx: x.at(own.cost), cy: y.at(height(own)), r: 7 });
  const label = `The ${measure} of each set of points against its instructions. The ring is this variant.`;
  return drawing(label, BOX, [rows, columns, axes, caption, dots, ring], 1.08);
}

/**
 * The points that a search has found, as a chart and as a list. A click on either takes them.
 * @param {Connection} widget
 */
export function tradeOffElement(widget) {
  const figure = h("div.wb-figure-box");
  const list = h("div.wb-found-list", { role: "group", "aria-label": "Found points" });
  widget.watch(["_searched_points"], () => {
    const search = widget.get("_searched_points");
    if (!search.key) return;
    const { key, found, reason } = search;
    list.hidden = !found?.length;
    if (!found?.length) return fill(figure, reason ? placeholder("", reason) : working("searching"));

    /** @param {number} position */
    const choose = (position) => widget.send({ do: "winograd_found", of: key, position });
    fill(figure, chart(search, found, choose));
    const rows = found.map((each, position) => {
      const properties = { title: described(each), "aria-pressed": each.chosen, "data-key": `found ${position}` };
      const points = h(
        "span.wb-what",
        {},
        withMinusSign(each.points),
        each.scaled && muted(" scaled"),
        each.is_default && muted(" default"),
      );
      const row = h(
        "button",
        { type: "button", ...properties },
        points,
        h("span", {}, each.text),
        muted(`${each.cost}`),
      );
      row.onclick = () => choose(position);
      return row;
    });
    fill(list, rows);
  });
  const heading = h("div.wb-card-head", {}, h("strong", {}, "Searched points"), muted("click to take them"));
  return h("section.wb-winograd-card.wb-trade-off", { "aria-label": "Searched points" }, heading, figure, list);
}
