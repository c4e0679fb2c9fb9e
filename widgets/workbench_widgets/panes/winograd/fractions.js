import { range } from "../../common/numbers.js";

const LARGEST_TERM = 8;
const LARGEST_TERM_BY_KEY = 5;
const PULL = 0.0011; // how much nearer, as a share of the line, a fraction counts for each unit less in its terms

/** @typedef {{ text: string, value: number, size: number, largest: number }} Simple */

/** @param {string} text such as "-4/3" */
export function valueOfFraction(text) {
  const [numerator, denominator = 1] = text.split("/").map(Number);
  return numerator / denominator;
}

/** @param {string} text */
export function withMinusSign(text) {
  return text.replaceAll("-", "−");
}

/** @param {string} text */
export function negated(text) {
  if (text === "0") return text;
  return text.startsWith("-") ? text.slice(1) : `-${text}`;
}

/**
 * A number's place on the line, from 0 at −∞ to 1 at ∞. So x and 1/x, which are equally good points, lie
 * equally far from 1.
 * @param {number} value
 */
export function placeOf(value) {
  return 0.5 + Math.atan(value) / Math.PI;
}

/** @returns {Simple[]} in ascending order */
function simpleFractions() {
  /** @type {Map<number, Simple>} */
  const found = new Map([[0, { text: "0", value: 0, size: 0, largest: 0 }]]);
  const terms = range(LARGEST_TERM).map((term) => term + 1);
  for (const denominator of terms) {
    for (const numerator of terms.flatMap((term) => [term, -term])) {
      const value = numerator / denominator;
      if (found.has(value)) continue; // its lowest terms came first
      const text = denominator === 1 ? `${numerator}` : `${numerator}/${denominator}`;
      const largest = Math.max(Math.abs(numerator), denominator);
      found.set(value, { text, value, size: Math.abs(numerator) + denominator, largest });
    }
  }
  return [...found.values()].sort((a, b) => a.value - b.value);
}

const SIMPLE = simpleFractions();

/**
 * The fraction that a place on the line snaps to. Simpler ones reach further.
 * @param {number} place
 */
export function snapped(place) {
  /** @param {Simple} fraction */
  const distance = ({ value, size }) => Math.abs(placeOf(value) - place) + PULL * size;
  return SIMPLE.reduce((best, fraction) => (distance(fraction) < distance(best) ? fraction : best)).text;
}

/**
 * The next simple fraction that is not `taken`, or `text` itself at the end of the line.
 * @param {string} text
 * @param {number} direction 1 or -1
 * @param {string[]} taken
 */
export function neighbour(text, direction, taken) {
  const from = valueOfFraction(text);
  const free = SIMPLE.filter((fraction) => fraction.largest <= LARGEST_TERM_BY_KEY && !taken.includes(fraction.text));
  const next = direction > 0 ? free.find(({ value }) => value > from) : free.findLast(({ value }) => value < from);
  return next?.text ?? text;
}
