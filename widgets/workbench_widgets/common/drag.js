const DRAG_PIXELS = 5; // a pointer that moves less than this has clicked

/**
 * Follow the pointer from a press. Once it is a drag, `move` and `drop` are called, and the click is swallowed.
 * @param {HTMLElement} element
 * @param {PointerEvent} press
 * @param {(event: PointerEvent) => void} move
 * @param {(released: boolean) => void} [drop] gets false if the browser has cancelled the drag
 */
export function onDrag(element, press, move, drop) {
  const stop = new AbortController();
  const options = { signal: stop.signal };
  let dragging = false;

  /** @param {PointerEvent} event */
  function follow(event) {
    dragging ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > DRAG_PIXELS;
    if (dragging) move(event);
  }

  /** @param {PointerEvent} event */
  function release(event) {
    if (dragging) {
      element.addEventListener("click", (click) => click.stopImmediatePropagation(), { ...options, capture: true });
      drop?.(event.type === "pointerup");
    }
    removeEventListener("pointermove", follow);
    setTimeout(() => stop.abort()); // after the click that follows the release
  }
  addEventListener("pointermove", follow);
  addEventListener("pointerup", release, options);
  addEventListener("pointercancel", release, options);
}
