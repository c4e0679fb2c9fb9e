import { nodesOf } from "./dom.js";

/** @import { Child, SvgAttributes, SvgElementOf } from "./types.js" */

/** @typedef {{ x: number, y: number, width: number, height: number }} Box */

/**
 * An SVG element. As with `h`, strings among its children become text. A `title` is its tooltip.
 * @template {string} Tag
 * @param {Tag} tag
 * @param {SvgAttributes} attributes
 * @param {Child[]} children
 * @returns {SvgElementOf<Tag>}
 */
export function s(tag, { title, ...attributes }, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, String(value));
  element.append(...nodesOf(children));
  if (title) element.append(s("title", {}, title));
  return /** @type {SvgElementOf<Tag>} */ (element);
}

/**
 * A drawing that shrinks to fit its place.
 * @param {string} label
 * @param {Box} box
 * @param {Child} children
 * @param {number} [most] the factor by which it may grow
 */
export function drawing(label, { x, y, width, height }, children, most = 1) {
  const viewBox = `${x} ${y} ${width} ${height}`;
  const style = `max-width: ${width * most}px; max-height: ${height * most}px`;
  return s("svg.wb-drawing", { role: "img", "aria-label": label, viewBox, style }, children);
}

/**
 * @param {number} x
 * @param {number} y
 * @param {string | number} words
 * @param {"start" | "middle" | "end"} [anchor]
 * @param {string} [style] a class
 */
export function text(x, y, words, anchor = "middle", style = "") {
  return s(`text.${style}`, { x, y, "text-anchor": anchor }, String(words));
}

/**
 * A line drawing in the text's colour, since fonts differ too much in their symbols.
 * @param {string} path in a square of 16
 */
export function icon(path) {
  return s("svg.wb-line-icon", { viewBox: "0 0 16 16", "aria-hidden": true }, s("path", { d: path }));
}
