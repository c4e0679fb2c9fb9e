import { h, muted } from "./dom.js";

/** @import { Estimate, Limits } from "../protocol.js" */

/**
 * The kind of each limit, which decides its colour, and what it means.
 * @type {Record<string, [kind: string, meaning: string]>}
 */
const LIMITS = {
  "FMA issue": ["compute", "issuing the arithmetic itself"],
  "tensor cores": ["compute", "the tensor cores' own work"],
  "other instructions": ["overhead", "issuing indices, loads, stores and branches"],
  "shared memory": ["on-chip", "accesses to shared memory, with their bank conflicts"],
  "constant memory": ["on-chip", "reads of constant memory"],
  L1: ["on-chip", "global accesses passing through the L1"],
  spills: ["on-chip", "values that do not fit the registers"],
  L2: ["off-chip", "bytes fetched from the L2"],
  DRAM: ["off-chip", "bytes fetched from the card's memory"],
  "too few warps": ["waiting", "idle SMs, or waits that no other warp can fill"],
  barriers: ["waiting", "waiting at barriers for tiles to arrive"],
  "last wave": ["waiting", "SMs that are idle while the last thread blocks run"],
  "launch cost": ["overhead", "starting the launch"],
};
const LEAST_SHARE_NAMED = 0.05;

/** @param {Limits[number]} limit */
export function shareWords([name, share]) {
  return `${name} ${Math.round(share * 100)}%`;
}

/**
 * Those that are large enough to be worth a word.
 * @param {Limits} limits
 */
export function mainLimits(limits) {
  return limits.filter(([, share]) => share >= LEAST_SHARE_NAMED);
}

/** @param {string} name */
export function meaningOf(name) {
  return LIMITS[name]?.[1] ?? "";
}

/**
 * An estimated figure. It is set apart from a measured one by its slant and its dotted line, as well as its "≈".
 * @param {string} words
 * @param {string} [title]
 */
export function estimated(words, title) {
  return h("span.wb-estimated", title ? { title } : {}, words);
}

/**
 * A hatched bar with a part for each limit.
 * @param {Limits} limits
 * @param {boolean} isLabelled
 */
export function limitsBar(limits, isLabelled) {
  const parts = limits.map((limit) => {
    const [name, share] = limit;
    const properties = {
      style: `flex-grow: ${share * 100}`,
      title: `${shareWords(limit)}: ${meaningOf(name)}`,
      "data-kind": LIMITS[name]?.[0] ?? "overhead",
    };
    return h("span", properties, isLabelled && h("span", {}, shareWords(limit)));
  });
  const label = `Estimated limits: ${mainLimits(limits).map(shareWords).join(", ")}`;
  return h("span.wb-limits", { role: "img", "aria-label": label }, parts);
}

/**
 * A row for each launch. Its bar is as long as its time.
 * @param {Estimate} estimate
 */
export function estimatedLaunches({ launches }) {
  const rows = launches.map(({ name, time, share, setup, limits }) => {
    const bar = limitsBar(limits, false);
    bar.style.width = `${Math.max(share * 100, 1)}%`;
    const causes = mainLimits(limits).map(shareWords);
    return [
      h("code", { title: name }, name),
      h("span", {}, bar),
      h("span", {}, estimated(time), setup && muted(" once")),
      h("span.wb-what.wb-muted", { title: causes.join(", ") }, causes.slice(0, 2).join(", ")),
    ];
  });
  return h("div.wb-bars.wb-estimated-bars", {}, rows);
}
