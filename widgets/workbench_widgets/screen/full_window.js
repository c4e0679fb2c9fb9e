import { button, focus, focused, setAria } from "../common/dom.js";
import { icon } from "../common/svg.js";

/** @import { Connection } from "../common/connection.js" */

const OUTWARDS = "M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4";
const INWARDS = "M2 6h4V2M10 2v4h4M14 10h-4v4M6 14v-4H2";

/** In Colab and VS Code the widget's window is a frame, which is as tall as what it holds. */
export const IS_FRAMED = window.self !== window.top;

/**
 * Tab goes round inside `root`, since the notebook behind it cannot be seen.
 * @param {HTMLElement} root
 * @param {KeyboardEvent} event
 */
function wrapTab(root, event) {
  const candidates = root.querySelectorAll("button, input, select, summary, [tabindex]");
  const stops = [...candidates].filter(
    (stop) => stop.getAttribute("tabindex") !== "-1" && !stop.matches(":disabled") && stop.getClientRects().length,
  );
  if (event.shiftKey) stops.reverse();
  const active = focused(root);
  if (active !== stops.at(-1) && active !== root) return;
  event.preventDefault();
  focus(stops[0]);
}

/**
 * The button that lets the widget fill the window. The widget stays where it is in the page, and is shown in the top
 * layer, which no ancestor's `contain` or `transform` confines. From a frame, only the whole screen is a way out.
 * @param {Connection} widget
 */
export function fullWindowButton(widget) {
  const { root } = widget;
  const isFull = () => root.classList.contains("wb-full");
  const toggle = button("wb-icon.wb-full-window", "", () => (isFull() ? leave() : enter()), {
    "aria-label": "Full window",
    "data-local": true,
  });

  /** @param {boolean} full */
  function draw(full) {
    // The cell keeps its height, or the notebook would scroll, and might drop the cell as out of view.
    if (root.parentElement) root.parentElement.style.minHeight = full ? `${root.offsetHeight}px` : "";
    root.classList.toggle("wb-full", full);
    setAria(toggle, "pressed", full);
    toggle.title = full ? "Back to the notebook (Esc)" : "Fill the window";
    toggle.replaceChildren(icon(full ? INWARDS : OUTWARDS));
  }

  function enter() {
    draw(true);
    focus(toggle); // Safari does not focus a button that is clicked
    if (!IS_FRAMED) {
      root.popover = "manual";
      root.showPopover();
    } else if (document.fullscreenEnabled) {
      root.requestFullscreen().catch(leave);
    }
  }

  function leave() {
    const active = focused(root);
    if (root.matches(":fullscreen")) document.exitFullscreen();
    root.popover = null;
    draw(false);
    if (root.contains(active)) focus(active);
  }

  root.addEventListener("fullscreenchange", () => {
    if (!document.fullscreenElement) leave();
  });
  root.addEventListener("keydown", (event) => {
    // What closes on Esc inside the widget has cancelled the event.
    if (!isFull() || event.defaultPrevented) return;
    if (event.key === "Escape") leave();
    if (event.key === "Tab" && root.popover) wrapTab(root, event);
  });
  // A popover closes with no event when its cell is taken out of the page.
  const observer = new ResizeObserver(() => {
    if (root.popover && !root.matches(":popover-open")) leave();
  });
  observer.observe(root);
  widget.onClose(() => observer.disconnect());
  draw(false);
  return toggle;
}
