import { h } from "../../common/dom.js";
import { roundTicks } from "../../common/numbers.js";
import { drawing, s, text } from "../../common/svg.js";
import { legend, swatch } from "./legend.js";

/** @import { CacheComparison, CacheMisses } from "../../protocol.js" */

/** @typedef {CacheMisses & { when: "before" | "after" }} Run */

const WIDTH = 470;
const HEIGHT = 130;

/** @param {number} count */
function brief(count) {
  return count.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
}

/**
 * @param {Run[]} runs
 * @param {number} mostMisses
 */
function missesPlot(runs, mostMisses) {
  const mostAccesses = Math.max(...runs.map(({ accesses }) => accesses), 1);
  /** @param {number} accesses */
  const x = (accesses) => (accesses / mostAccesses) * WIDTH;
  /** @param {number} misses */
  const y = (misses) => HEIGHT - (misses / mostMisses) * HEIGHT;

  const curves = runs.map(({ when, times, arrays }) => {
    const points = times.map((time, at) => {
      const misses = arrays.reduce((sum, { timeline }) => sum + timeline[at], 0);
      return `${x(time)},${y(misses)}`;
    });
    return s(`polyline.wb-curve.wb-${when}`, { points: points.join(" ") });
  });
  const gridlines = roundTicks(mostMisses, 4).map((misses) => [
    s("path.wb-gridline", { d: `M0 ${y(misses)}H${WIDTH}` }),
    text(-6, y(misses), brief(misses), "end"),
  ]);
  return drawing("Plot of cache misses", { x: -52, y: -22, width: WIDTH + 70, height: HEIGHT + 56 }, [
    gridlines,
    s("path.wb-axis", { d: `M0 0V${HEIGHT}H${WIDTH}` }),
    roundTicks(mostAccesses, 6).map((accesses) => text(x(accesses), HEIGHT + 11, brief(accesses))),
    text(-6, -14, "misses", "end"),
    text(WIDTH / 2, HEIGHT + 26, "accesses so far"),
    curves,
  ]);
}

/**
 * An array's name, and a bar for its misses in each run.
 * @param {string} name
 * @param {Run[]} runs
 * @param {number} mostMisses
 */
function arrayElements(name, runs, mostMisses) {
  const bars = runs.map(({ when, arrays }) => {
    const misses = arrays.find((array) => array.name === name)?.misses ?? 0;
    const bar = h(`span.wb-bar.wb-${when}`, { style: `width: ${(80 * misses) / mostMisses}%` });
    return h("span", {}, bar, misses.toLocaleString("en"));
  });
  return [h("code", {}, name), h("span", {}, bars)];
}

/**
 * Misses as the program runs, and by array.
 * @param {CacheComparison} comparison
 */
export function cacheElements({ before, after }) {
  /** @type {Run[]} */
  const runs = [{ ...after, when: "after" }];
  if (before) runs.unshift({ ...before, when: "before" });
  const mostMisses = Math.max(...runs.map(({ misses }) => misses), 1);
  const arrays = runs.flatMap((run) => run.arrays);
  const names = new Set(arrays.map(({ name }) => name));
  const byArray = [...names].map((name) => arrayElements(name, runs, mostMisses));
  const entries = runs.map(({ when, miss_rate }) => {
    const rate = `${Number((100 * miss_rate).toPrecision(2))}% miss`;
    return swatch(`wb-${when}`, before ? `${when} this step: ${rate}` : rate);
  });
  return [h("div.wb-figure-box", {}, missesPlot(runs, mostMisses)), h("div.wb-misses", {}, byArray), legend(entries)];
}
