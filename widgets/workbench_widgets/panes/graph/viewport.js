import { closest } from "../../common/dom.js";
import { onDrag } from "../../common/drag.js";
import { clamp } from "../../common/numbers.js";

/** @import { Connection } from "../../common/connection.js" */

/** @typedef {"readable" | "whole" | number} Zoom A number is pixels for each of the graph's points. */

// A graph that would be illegible as a whole scrolls instead, until Fit is pressed.
const SMALLEST_READABLE = 0.75;
const LARGEST_SCROLLING = 0.95;
const LARGEST_WHOLE = 1.3;
const ZOOM_STEP = 1.25;
const PADDING = 18;
const SCROLLBAR = 12;
const MARGIN = 24; // around what is brought into view

export const LOOP_ROW = '[data-kind="loop"]';

/**
 * How far to scroll so that `low` to `high` lies between `start` and `end`.
 * @param {number} low
 * @param {number} high
 * @param {number} start
 * @param {number} end
 */
function shift(low, high, start, end) {
  const margin = clamp((end - start - (high - low)) / 2, 0, MARGIN);
  if (low < start) return low - start - margin;
  return high > end ? Math.min(high - end + margin, low - start) : 0;
}

/** Fits, zooms and pans the SVG inside a canvas. */
export class Viewport {
  /** Called when the scale may have changed. */
  onScale = () => {};
  /** @type {Zoom} */
  zoom = "readable";
  scale = 1;
  #canvas;
  #room = { width: 0, height: 0 };
  /** @type {Element[]} what is kept in view when the pane is resized, until the user moves away */
  #subjects = [];
  #frame = 0;

  /**
   * @param {Connection} widget
   * @param {HTMLElement} canvas
   */
  constructor(widget, canvas) {
    this.#canvas = canvas;
    canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (press) => this.#pan(press));
    // Of the border box, which a scrollbar that comes or goes leaves alone.
    const observer = new ResizeObserver(() => {
      if (!canvas.offsetWidth) return;
      const isFirst = !this.#room.width;
      this.#room = { width: canvas.offsetWidth - PADDING, height: canvas.offsetHeight - PADDING };
      this.resize();
      if (isFirst) canvas.scrollLeft = (canvas.scrollWidth - canvas.clientWidth) / 2;
      this.#showSubjects();
    });
    observer.observe(canvas, { box: "border-box" });
    widget.onClose(() => observer.disconnect());
  }

  /** Size the graph for the canvas and the zoom. */
  resize() {
    const svg = this.#canvas.querySelector("svg");
    if (!svg || !this.#room.width) return;
    const size = svg.viewBox.baseVal;
    this.scale = this.#scaleFor(size);
    svg.style.width = `${size.width * this.scale}px`;
    svg.style.height = `${size.height * this.scale}px`;
    this.onScale();
  }

  /**
   * Scroll as little as shows the first of `rows`, and as many of the others as fit with it. That waits for the frame,
   * by when all panes have been redrawn, so that the page is laid out once.
   * @param {Element[]} rows
   */
  reveal(rows) {
    this.#subjects = rows;
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#showSubjects());
  }

  #showSubjects() {
    const rows = this.#subjects.filter((row) => row.isConnected);
    if (!rows.length) return;
    const canvas = this.#canvas;
    const { x, y } = canvas.getBoundingClientRect();
    const { clientWidth, clientHeight } = canvas;
    let { left, top, right, bottom } = rows[0].getBoundingClientRect();
    for (const row of rows) {
      const box = row.getBoundingClientRect();
      if (Math.max(right, box.right) - Math.min(left, box.left) > clientWidth) continue;
      if (Math.max(bottom, box.bottom) - Math.min(top, box.top) > clientHeight) continue;
      left = Math.min(left, box.left);
      top = Math.min(top, box.top);
      right = Math.max(right, box.right);
      bottom = Math.max(bottom, box.bottom);
    }
    canvas.scrollBy(shift(left, right, x, x + clientWidth), shift(top, bottom, y, y + clientHeight));
  }

  zoomIn = () => this.#zoomBy(ZOOM_STEP);
  zoomOut = () => this.#zoomBy(1 / ZOOM_STEP);
  fit = () => this.#zoomTo("whole");
  reset = () => {
    this.#zoomTo("readable");
    this.#showSubjects();
  };

  /** @param {{ width: number, height: number }} graph */
  #scaleFor({ width, height }) {
    if (typeof this.zoom === "number") return this.zoom;
    const whole = Math.min(this.#room.width / width, this.#room.height / height, LARGEST_WHOLE);
    if (this.zoom === "whole" || whole >= SMALLEST_READABLE) return whole;
    return clamp((this.#room.width - SCROLLBAR) / width, SMALLEST_READABLE, LARGEST_SCROLLING);
  }

  /**
   * @param {number} factor
   * @param {{ x: number, y: number }} [about]
   */
  #zoomBy(factor, about) {
    this.#zoomTo(clamp(this.scale * factor, Math.min(this.scale, 0.2), 4), about);
  }

  /**
   * @param {Zoom} zoom
   * @param {{ x: number, y: number }} [about] the point that stays where it is, or else the middle
   */
  #zoomTo(zoom, about) {
    const svg = this.#canvas.querySelector("svg");
    if (!svg) return;
    const before = svg.getBoundingClientRect();
    this.zoom = zoom;
    this.resize();
    const after = svg.getBoundingClientRect();
    const frame = this.#canvas.getBoundingClientRect();
    const { x, y } = about ?? { x: frame.x + frame.width / 2, y: frame.y + frame.height / 2 };
    const movedX = after.x + ((x - before.x) * after.width) / before.width;
    const movedY = after.y + ((y - before.y) * after.height) / before.height;
    this.#canvas.scrollBy(movedX - x, movedY - y);
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    this.#subjects = [];
    if (!event.ctrlKey && !event.metaKey) return; // the plain wheel scrolls
    event.preventDefault();
    this.#zoomBy(Math.exp(-clamp(event.deltaY, -40, 40) / 250), { x: event.clientX, y: event.clientY });
  }

  /** @param {PointerEvent} press */
  #pan(press) {
    const canvas = this.#canvas;
    this.#subjects = [];
    if (press.button || press.pointerType === "touch" || closest(press.target, LOOP_ROW)) return;
    const atEdge = press.offsetX > canvas.clientWidth - SCROLLBAR || press.offsetY > canvas.clientHeight - SCROLLBAR;
    if (press.target === canvas && atEdge) return;
    const left = canvas.scrollLeft + press.clientX;
    const top = canvas.scrollTop + press.clientY;
    onDrag(canvas, press, (event) => canvas.scrollTo(left - event.clientX, top - event.clientY));
  }
}
