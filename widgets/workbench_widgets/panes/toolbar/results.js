import { fill, h, muted } from "../../common/dom.js";
import { estimated } from "../../common/estimates.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Child } from "../../common/types.js" */
/** @import { Estimate, EstimateView, Results, Toolbar } from "../../protocol.js" */

const FLOAT64_ERROR = "The error is relative to the same program in float64.";
const VERDICTS = {
  correct: {
    style: "wb-good",
    word: "✓ correct",
    meaning: `The kernel computes what the program does. ${FLOAT64_ERROR}`,
  },
  sampled: {
    style: "",
    word: "◐ sampled",
    meaning: `Only some thread blocks ran, and those were right. ${FLOAT64_ERROR}`,
  },
  inaccurate: {
    style: "wb-bad",
    word: "⚠ inaccurate",
    meaning: `The kernel follows the program, but the program loses too much to rounding. ${FLOAT64_ERROR}`,
  },
  wrong: {
    style: "wb-bad",
    word: "✗ wrong",
    meaning: "The error is that of the worst element, relative to the program's value.",
  },
};

/**
 * Two lines of a fixed height, so that a result's arrival never moves the graph from under the pointer.
 * @param {Child} headline
 * @param {string} detail
 * @param {string} meaning for the tooltip
 */
function readout(headline, detail, meaning) {
  const title = `${detail}\n${meaning}`;
  return h("div.wb-readout", { title }, h("div", {}, headline), h("div.wb-muted", {}, detail));
}

/**
 * @param {Results} results
 * @param {Toolbar} toolbar
 */
export function checkReadout({ check, activity }, { builds }) {
  if (activity === "checking") return h("span.wb-busy", {}, "checking");
  if (!check) return builds === false && muted("cannot run yet");
  const { style, word, meaning } = VERDICTS[check.verdict];
  const headline = [h("strong", { className: style }, word), muted(` error ${check.error}`)];
  return readout(headline, check.where, meaning);
}

/**
 * @param {Estimate} estimate
 * @param {Results} results
 */
function estimateReadout({ time, card, range, compiled, doubts }, { earlier, activity }) {
  const details = [compiled ? range : `not compiled; ${range}`];
  if (activity === "measuring") details.push("measuring…");
  else if (earlier) details.unshift(`measured earlier: ${earlier}`);
  const headline = [
    h("strong", { "data-compiled": compiled }, estimated(time)),
    h("em", {}, `, estimated for ${card}`),
  ];
  const meaning = ["A model's figure, and not a measurement.", ...doubts].join("\n");
  return readout(headline, details.join("; "), meaning);
}

/**
 * The measurement, or until there is one, the estimate.
 * @param {Results} results
 * @param {EstimateView} estimate
 */
export function latencyReadout(results, { applies, current, reason }) {
  const { latency, earlier, activity } = results;
  if (!latency && current) return estimateReadout(current, results);
  if (activity === "measuring") return h("span.wb-busy", {}, "measuring");
  if (!latency && activity) return null;
  if (!latency && earlier) return readout(muted("not measured now"), `earlier: ${earlier}`, "");
  if (!latency) return !applies && readout(muted("not measured"), reason, "");
  const { baseline } = latency;
  const spread = h("span.wb-muted.wb-fine-print", {}, ` ± ${latency.spread}`);
  const headline = [
    latency.cpu && h("span.wb-badge", {}, "CPU"),
    h("span.wb-figure", {}, h("strong", {}, latency.median), spread, " "),
    latency.rate && h("strong.wb-figure", {}, `${latency.rate} `),
    baseline && h("span.wb-figure", {}, h("strong", {}, baseline.ratio), ` ${baseline.name}`),
  ];
  const ratio = baseline ? ` The ratio is of speeds: ${baseline.name} takes ${baseline.median}.` : "";
  return readout(headline, latency.device, `The median. Half the interquartile range is ${latency.spread}.${ratio}`);
}

/**
 * What is running, and the current step's check and latency.
 * @param {Connection} widget
 */
export function resultsElement(widget) {
  const element = h("div.wb-results", { role: "status" });
  widget.watch(["_results", "_toolbar", "_estimate"], () => {
    const results = widget.get("_results");
    fill(element, checkReadout(results, widget.get("_toolbar")), latencyReadout(results, widget.get("_estimate")));
  });
  return element;
}
