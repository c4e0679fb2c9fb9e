import { fill, focus, h, hasFocus, setAria } from "../../common/dom.js";
import { onDrag } from "../../common/drag.js";
import { negated, neighbour, placeOf, snapped, valueOfFraction, withMinusSign } from "./fractions.js";

/** @import { WinogradAxis } from "../../protocol.js" */

const TICKS = ["0", "1/4", "1/2", "1", "2", "4"].flatMap((tick) => [...new Set([tick, negated(tick)])]);
const CROWDED = 0.055; // of the line: labels that are nearer than this go on different levels
const HELP = "Drag it, or use the arrow keys. With Shift, its negative moves too.";

/** @param {string} point */
function leftOf(point) {
  return `${100 * placeOf(valueOfFraction(point))}%`;
}

/**
 * For each point, whether its label goes below the line, to be clear of the last one's.
 * @param {string[]} points
 */
function lowered(points) {
  const places = points.map((point) => placeOf(valueOfFraction(point)));
  const order = [...places.keys()].sort((a, b) => places[a] - places[b]);
  const isLow = points.map(() => false);
  for (const [rank, position] of order.entries()) {
    const before = order[rank - 1];
    isLow[position] = rank > 0 && !isLow[before] && places[position] - places[before] < CROWDED;
  }
  return isLow;
}

/** One axis's points, on a line and in a field. It shows an edit at once, without waiting for Python. */
export class NumberLine {
  /** @type {string[]} */
  #points = [];
  /** @type {HTMLButtonElement[]} */
  #handles = [];
  #isDragging = false;
  #track = h("div.wb-points-track");
  #handleLayer = h("div");
  #name = h("span.wb-points-name");
  #field = h("input", { type: "text", spellcheck: false, title: "Numbers or fractions, with commas between them" });
  #shownText = "";
  #change;
  #light;

  /**
   * @param {(points: string) => void} change
   * @param {(position: number | null) => void} light called with the point that the pointer or the keyboard is on
   */
  constructor(change, light) {
    this.#change = change;
    this.#light = light;
    const ticks = TICKS.map((tick) =>
      h("span.wb-points-tick", { style: `left: ${leftOf(tick)}` }, withMinusSign(tick)),
    );
    const infinity = h("span.wb-points-infinity", { title: "Infinity is always a point" }, "∞");
    fill(this.#track, ticks, infinity, this.#handleLayer);
    this.#field.onchange = () => {
      if (this.#field.value === this.#shownText) return;
      this.#shownText = this.#field.value;
      change(this.#field.value);
    };
    this.element = h("div.wb-points", { role: "group" }, this.#name, this.#track, this.#field);
  }

  /** @param {WinogradAxis} axis */
  draw({ name, points, typed }) {
    this.#name.textContent = name;
    setAria(this.element, "label", name);
    setAria(this.#field, "label", `${name}, as text`);
    this.#field.setAttribute("aria-invalid", String(typed !== null));
    if (this.#isDragging) return;
    if (points.length !== this.#handles.length) {
      this.#handles = points.map((_, position) => this.#handle(position));
      fill(this.#handleLayer, this.#handles);
    }
    this.#show(points, typed ?? points.join(", "));
  }

  /**
   * @param {string[]} points
   * @param {string} text
   */
  #show(points, text) {
    this.#points = points;
    const isBeingTyped = hasFocus(this.#field) && this.#field.value !== this.#shownText;
    if (!isBeingTyped) {
      this.#shownText = text;
      this.#field.value = text;
    }
    const isLow = lowered(points);
    for (const [position, handle] of this.#handles.entries()) {
      const point = points[position];
      handle.style.left = leftOf(point);
      handle.dataset.label = withMinusSign(point);
      handle.classList.toggle("wb-low", isLow[position]);
      handle.classList.toggle("wb-repeated", points.indexOf(point) !== points.lastIndexOf(point));
      handle.setAttribute("aria-valuenow", String(valueOfFraction(point)));
      setAria(handle, "valuetext", point);
    }
  }

  /**
   * @param {number} position
   * @param {string} point
   * @param {number} partner the position of the point that is to be its negative, or -1
   */
  #move(position, point, partner) {
    if (point === this.#points[position]) return;
    const points = this.#points.with(position, point);
    if (partner >= 0) points[partner] = negated(point);
    this.#show(points, points.join(", "));
    this.#change(points.join(", "));
  }

  /** @param {number} position */
  #partnerOf(position) {
    const negative = negated(this.#points[position]);
    return this.#points.findIndex((point, other) => other !== position && point === negative);
  }

  /** @param {number} position */
  #handle(position) {
    const handle = h("button.wb-point", {
      role: "slider",
      title: HELP,
      "aria-label": `Point ${position + 1}`,
      "aria-valuemin": -1e6,
      "aria-valuemax": 1e6,
      "data-key": `point ${position}`,
      onpointerenter: () => this.#light(position),
      onpointerleave: () => this.#light(hasFocus(handle) ? position : null),
      onfocus: () => this.#light(position),
      onblur: () => this.#light(null),
    });
    handle.onpointerdown = (press) => this.#drag(handle, position, press);
    handle.onkeydown = (event) => {
      const direction = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
      if (!direction) return;
      event.preventDefault();
      const partner = event.shiftKey ? this.#partnerOf(position) : -1;
      const others = this.#points.filter((_, other) => other !== position && other !== partner);
      const taken = partner < 0 ? others : ["0", ...others, ...others.map(negated)];
      this.#move(position, neighbour(this.#points[position], direction, taken), partner);
    };
    return handle;
  }

  /**
   * @param {HTMLButtonElement} handle
   * @param {number} position
   * @param {PointerEvent} press
   */
  #drag(handle, position, press) {
    if (press.button || handle.disabled) return;
    focus(handle);
    handle.setPointerCapture(press.pointerId);
    const { left, width } = this.#track.getBoundingClientRect();
    const partner = press.shiftKey ? this.#partnerOf(position) : -1;
    /** @param {PointerEvent} event */
    const follow = ({ clientX }) => {
      this.#isDragging = true;
      this.#move(position, snapped((clientX - left) / width), partner);
    };
    onDrag(handle, press, follow, () => {
      this.#isDragging = false;
    });
  }
}
