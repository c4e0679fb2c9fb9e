import { closest } from "../../common/dom.js";
import { onDrag } from "../../common/drag.js";
import { clamp } from "../../common/numbers.js";

/** @import { Connection } from "../../common/connection.js" */

// Pixels for each of Graphviz's points. A graph that would be illegible when fitted scrolls instead.
const SMALLEST_FIT = 0.75;
const LARGEST_FIT = 1.3;
const LARGEST_SCROLLING = 0.95;
const PADDING = 20;
const SCROLLBAR = 12;

export const LOOP_ROW = '[data-kind="loop"]';

/**
 * @param {HTMLElement} canvas
 * @param {{ width: number, height: number }} graph
 */
function fittedScale(canvas, { width, height }) {
  const byWidth = (canvas.offsetWidth - PADDING) / width;
  const byHeight = (canvas.offsetHeight - PADDING) / height;
  const whole = Math.min(byWidth, byHeight, LARGEST_FIT);
  return whole >= SMALLEST_FIT ? whole : clamp(byWidth, SMALLEST_FIT, LARGEST_SCROLLING);
}

/**
 * Fit, zoom and pan the SVG inside `canvas`.
 * @param {Connection} widget
 * @param {HTMLElement} canvas
 */
export function viewport(widget, canvas) {
  let zoom = 1;

  /** Size the graph for the canvas and the zoom. */
  function resize() {
    const svg = canvas.querySelector("svg");
    if (!svg || !canvas.offsetWidth) return;
    const size = svg.viewBox.baseVal;
    const scale = zoom * fittedScale(canvas, size);
    svg.style.width = `${size.width * scale}px`;
    svg.style.height = `${size.height * scale}px`;
  }

  /**
   * @param {number} wanted
   * @param {{ x: number, y: number }} [about] the point that stays where it is, or else the middle
   */
  function zoomTo(wanted, about) {
    const svg = canvas.querySelector("svg");
    if (!svg) return;
    const before = svg.getBoundingClientRect();
    zoom = clamp(wanted, 0.2, 4);
    resize();
    const after = svg.getBoundingClientRect();
    const frame = canvas.getBoundingClientRect();
    const { x, y } = about ?? { x: frame.x + frame.width / 2, y: frame.y + frame.height / 2 };
    const movedX = after.x + ((x - before.x) * after.width) / before.width;
    const movedY = after.y + ((y - before.y) * after.height) / before.height;
    canvas.scrollBy(movedX - x, movedY - y);
  }

  /** @param {WheelEvent} event */
  function onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // the plain wheel scrolls
    event.preventDefault();
    const factor = Math.exp(-clamp(event.deltaY, -40, 40) / 250);
    zoomTo(zoom * factor, { x: event.clientX, y: event.clientY });
  }
  canvas.addEventListener("wheel", onWheel, { passive: false });

  canvas.addEventListener("pointerdown", (press) => {
    if (press.button || press.pointerType === "touch" || closest(press.target, LOOP_ROW)) return;
    const atEdge = press.offsetX > canvas.clientWidth - SCROLLBAR || press.offsetY > canvas.clientHeight - SCROLLBAR;
    if (press.target === canvas && atEdge) return;
    const left = canvas.scrollLeft + press.clientX;
    const top = canvas.scrollTop + press.clientY;
    onDrag(canvas, press, (event) => canvas.scrollTo(left - event.clientX, top - event.clientY));
  });

  // Fitting can add a scrollbar, which an observer may not do within its own frame.
  const observer = new ResizeObserver(() => requestAnimationFrame(resize));
  observer.observe(canvas);
  widget.onClose(() => observer.disconnect());
  return { resize, zoomIn: () => zoomTo(zoom * 1.25), zoomOut: () => zoomTo(zoom * 0.8), fit: () => zoomTo(1) };
}
