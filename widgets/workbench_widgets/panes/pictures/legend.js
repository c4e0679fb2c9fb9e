import { h } from "../../common/dom.js";

/** @import { Child } from "../../common/types.js" */

/** @param {Child[]} entries */
export function legend(...entries) {
  return h("div.wb-keys", {}, entries);
}

/**
 * An entry with a square of the colour that the class `style` gives.
 * @param {string} style
 * @param {string} meaning
 */
export function swatch(style, meaning) {
  return h("span", {}, h(`span.wb-swatch.${style}`), meaning);
}
