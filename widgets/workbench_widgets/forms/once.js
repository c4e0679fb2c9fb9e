import { treeOf } from "../common/dom.js";

/**
 * A click handler that acts once for a double click. The first click redraws the page, so the second would land on
 * the next form's Apply, or on whatever has taken the button's place. It reaches nothing.
 * @param {() => void} act
 * @returns {(event: MouseEvent) => void}
 */
export function once(act) {
  return ({ detail, currentTarget }) => {
    if (detail > 1) return;
    if (detail === 1 && currentTarget instanceof Element) swallowRepeats(treeOf(currentTarget));
    act();
  };
}

/** @param {Document | ShadowRoot} tree */
function swallowRepeats(tree) {
  const listening = new AbortController();
  /** @param {Event} event */
  function swallow(event) {
    if (event instanceof MouseEvent && event.detail > 1) {
      event.stopPropagation();
      event.preventDefault();
    } else {
      listening.abort();
    }
  }
  for (const type of ["mousedown", "click", "dblclick"]) {
    tree.addEventListener(type, swallow, { capture: true, signal: listening.signal });
  }
}
