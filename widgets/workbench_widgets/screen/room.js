/** @import { Connection } from "../common/connection.js" */

const LEAST_USEFUL_ROOM = 400; // in less, as in a JupyterLab output set to scroll, the widget has to scroll anyway
const MOST_HEIGHT = 1100;

/**
 * The height that the page allows an output before it scrolls, as marimo does past 610 pixels.
 * @param {Element} element
 * @returns {number}
 */
function roomAround(element) {
  const root = element.getRootNode();
  const parent = element.parentElement ?? (root instanceof ShadowRoot ? root.host : null);
  if (!parent) return MOST_HEIGHT;
  const { maxHeight, paddingTop, paddingBottom } = getComputedStyle(parent);
  if (!maxHeight.endsWith("px")) return roomAround(parent);
  return Math.floor(parseFloat(maxHeight) - parseFloat(paddingTop) - parseFloat(paddingBottom));
}

/**
 * Keep the widget within that height. It is asked once the widget is in the page and has a size.
 * @param {Connection} widget
 */
export function fitRoom(widget) {
  const { root } = widget;
  const placed = new ResizeObserver(() => {
    if (!root.clientWidth) return;
    placed.disconnect();
    const room = roomAround(root);
    if (room < LEAST_USEFUL_ROOM || room >= MOST_HEIGHT) return;
    // An observer may not change what it observes within its own frame.
    requestAnimationFrame(() => root.style.setProperty("--wb-room", `${room}px`));
  });
  placed.observe(root);
  widget.onClose(() => placed.disconnect());
}
