import { button, closest, fill, focus, h, reveal } from "../../common/dom.js";
import { clamp } from "../../common/numbers.js";
import { s } from "../../common/svg.js";

/** @import { SweepCell, SweepMetric, SweepRun } from "../../protocol.js" */

/** @type {Record<string, [down: number, across: number]>} */
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
// A few very slow kernels would otherwise give all the rest one colour.
const WIDEST_RATIO = 8;
// Differences that are within the noise should not get the whole scale.
const NARROWEST_RATIO = 1.5;

/**
 * From 0 to 1 for each cell that has the figure: the faster, the fuller or the more registers, the higher.
 * @param {(number | undefined)[]} values
 * @param {SweepMetric} metric
 */
function shades(values, metric) {
  const known = values.filter((value) => value !== undefined);
  const least = Math.min(...known);
  const span = Math.log(clamp(Math.max(...known) / least, NARROWEST_RATIO, WIDEST_RATIO));
  return values.map((value) => {
    if (value === undefined || metric === "occupancy") return value ?? 0;
    const above = Math.min(Math.log(value / least) / span, 1) || 0;
    return metric === "latency" ? 1 - above : above;
  });
}

/**
 * From 0 to 1 for each point of a line, whose axis starts at zero.
 * @param {(number | undefined)[]} values
 * @param {SweepMetric} metric
 */
function heights(values, metric) {
  const top = metric === "occupancy" ? 1 : Math.max(...values.map((value) => value ?? 0));
  return values.map((value) => (value ? value / top : 0));
}

/**
 * It breaks where a cell has no figure.
 * @param {(number | undefined)[]} values
 * @param {number[]} levels
 */
function linePath(values, levels) {
  const pieces = values.map((value, at) => {
    if (value === undefined) return "";
    return `${values[at - 1] === undefined ? "M" : "L"}${at + 0.5} ${1 - levels[at]}`;
  });
  return pieces.join("");
}

/**
 * @param {SweepCell} cell
 * @param {SweepMetric} metric
 */
function cellText({ status, figures }, metric) {
  if (status === "waiting") return "";
  if (status !== "ok") return status;
  return figures[metric]?.[1] ?? "–";
}

/**
 * A heat map of two axes, or a line over one. Its cells are changed in place, so that a redraw never takes one from
 * under a click.
 */
export class Chart {
  element = h("div.wb-sweep-chart");
  /** @type {HTMLButtonElement[]} */
  #cells = [];
  #line = s("path", {});
  #columns = 0;
  #id = -1;
  #open;

  /**
   * @param {(cell: number) => void} open
   * @param {() => void} pointed called when `pointedAt` may have changed
   */
  constructor(open, pointed) {
    this.#open = open;
    /** @type {number | null} the cell that the pointer is on, or that the keyboard has just reached */
    this.pointedAt = null;
    /** @param {EventTarget | null} target */
    const point = (target) => {
      const cell = closest(target, "[data-cell]");
      this.pointedAt = cell ? Number(cell.dataset.cell) : null;
      pointed();
    };
    const { element } = this;
    element.onpointerover = (event) => closest(event.target, "[data-cell]") && point(event.target);
    element.onpointerleave = () => point(element.querySelector(":focus"));
    element.addEventListener("focusin", (event) => point(event.target));
    element.addEventListener("focusout", () => point(null));
    element.onkeydown = (event) => this.#move(event);
  }

  /**
   * @param {SweepRun} run
   * @param {SweepMetric} metric
   * @param {number | null} current
   */
  draw(run, metric, current) {
    if (run.id !== this.#id) this.#build(run);
    const values = run.cells.map(({ status, figures }) => (status === "ok" ? figures[metric]?.[0] : undefined));
    const isLine = run.axes.length === 1;
    const levels = isLine ? heights(values, metric) : shades(values, metric);
    const isEstimated = run.estimated && metric === "latency";
    this.element.classList.toggle("wb-by-estimate", isEstimated);
    this.element.dataset.metric = metric;
    if (isLine) this.#line.setAttribute("d", linePath(values, levels));
    const hasFocus = this.element.matches(":focus-within");
    for (const [number, cell] of run.cells.entries()) {
      const element = this.#cells[number];
      const text = cellText(cell, metric);
      const marks = [number === run.best && "fastest", number === current && "current"].filter(Boolean);
      const words = text && isEstimated && cell.status === "ok" ? `${text}, estimated` : text || "not tried yet";
      fill(element, h("span", {}, text));
      element.dataset.status = cell.status;
      element.style.setProperty("--level", String(levels[number]));
      element.classList.toggle("wb-sweep-best", number === run.best);
      element.setAttribute("aria-current", String(number === current));
      element.setAttribute("aria-label", `${cell.label}: ${[words, ...marks, cell.reason].filter(Boolean).join(", ")}`);
      element.classList.toggle("wb-opens", cell.opens);
      if (!hasFocus) element.tabIndex = number === (current ?? run.best ?? 0) ? 0 : -1;
    }
  }

  /** @param {SweepRun} run */
  #build({ id, axes, cells }) {
    this.#id = id;
    this.pointedAt = null;
    const across = axes[axes.length - 1];
    const down = axes.length > 1 ? axes[0] : null;
    this.#columns = across.values.length;
    this.#cells = cells.map((_, number) =>
      button("wb-sweep-cell", "", () => this.#open(number), { "data-cell": number }),
    );
    /** @param {string} value */
    const tick = (value) => h("span.wb-sweep-tick", { title: value }, value);
    const box = { viewBox: `0 0 ${this.#columns} 1`, preserveAspectRatio: "none", "aria-hidden": true };
    const label = down ? `Heat map over ${down.name} and ${across.name}` : `Line over ${across.name}`;
    const field = h("div.wb-sweep-field", { role: "group", "aria-label": label }, this.#cells);
    if (!down) field.prepend(s("svg", box, this.#line));
    const plot = h(
      down ? "div.wb-sweep-plot.wb-heat-map" : "div.wb-sweep-plot.wb-sweep-line",
      { style: `--columns: ${this.#columns}; --rows: ${down?.values.length ?? 1}` },
      down && h("code.wb-sweep-down-name", { title: down.name }, down.name),
      down && h("div.wb-sweep-down", {}, down.values.map(tick)),
      field,
      h("div.wb-sweep-across", {}, across.values.map(tick)),
      h("code.wb-sweep-across-name", {}, across.name),
    );
    fill(this.element, plot);
  }

  /** @param {KeyboardEvent} event */
  #move(event) {
    const from = closest(event.target, "[data-cell]");
    const move = MOVES[event.key];
    if (!from || !move) return;
    event.preventDefault();
    const number = Number(from.dataset.cell);
    const rows = this.#cells.length / this.#columns;
    const row = clamp(Math.floor(number / this.#columns) + move[0], 0, rows - 1);
    const column = clamp((number % this.#columns) + move[1], 0, this.#columns - 1);
    const to = this.#cells[row * this.#columns + column];
    from.tabIndex = -1;
    to.tabIndex = 0;
    focus(to);
    reveal(this.element, to, 40);
  }
}
