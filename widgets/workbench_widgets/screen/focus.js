import { focus, focused } from "../common/dom.js";

/** @import { Connection } from "../common/connection.js" */

/** @param {Element} element */
function canHaveFocus(element) {
  return element.isConnected && !element.matches(":disabled") && !element.closest("[hidden]");
}

/**
 * @param {MutationRecord} record
 * @param {Element} element
 */
function hasRemoved({ removedNodes }, element) {
  return [...removedNodes].some((node) => node.contains(element));
}

/**
 * Keep the keyboard in the widget when a redraw removes, moves, hides or disables the focused element. The browser
 * would give the focus to the page, where Ctrl+Z does not reach the widget. It goes to the element's successor with the
 * same `data-key`, or else to its pane, or else to the widget.
 * @param {Connection} widget
 */
export function keepFocus(widget) {
  const { root } = widget;
  /** @type {{ element: Element, pane: Element | null } | null} */
  let last = null;

  /** @param {MutationRecord[]} records */
  function check(records) {
    if (!last) return;
    const { element, pane } = last;
    const isUsable = canHaveFocus(element);
    const isFocused = focused(root) === element;
    if (isUsable && isFocused) return;
    last = null;
    const hasUserLeft = isUsable && !records.some((record) => hasRemoved(record, element));
    const isTaken = !isFocused && document.activeElement !== document.body;
    if (hasUserLeft || isTaken) return;

    const key = element.getAttribute("data-key");
    const successor = key ? (pane ?? root).querySelector(`[data-key="${CSS.escape(key)}"]`) : null;
    focus([element, successor, pane].find((heir) => heir && canHaveFocus(heir)) ?? root);
  }

  // A click on a pane's background then also leaves the keyboard in the widget.
  root.tabIndex = -1;
  const observer = new MutationObserver(check);
  observer.observe(root, { subtree: true, childList: true, attributeFilter: ["disabled", "hidden"] });
  root.addEventListener("focusin", ({ target }) => {
    if (target instanceof Element) last = { element: target, pane: target.closest(".wb-pane") };
  });
  root.addEventListener("focusout", () => queueMicrotask(() => check(observer.takeRecords())));
  widget.onClose(() => observer.disconnect());
}
