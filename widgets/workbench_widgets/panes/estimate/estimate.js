import { button, fill, h, muted, prose, setAria } from "../../common/dom.js";
import { estimated, estimatedLaunches, limitsBar, mainLimits, meaningOf, shareWords } from "../../common/estimates.js";
import { counted } from "../../common/numbers.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Child } from "../../common/types.js" */
/** @import { Estimate } from "../../protocol.js" */

/**
 * The one sentence that the bar has room for.
 * @param {Estimate} estimate
 */
function noteElement({ one_thread, notes }) {
  if (one_thread.length) {
    const subject = one_thread.length === 1 ? `${one_thread[0]} runs` : `${one_thread.length} launches run`;
    const title = `${one_thread.join(", ")}: bind loops to blockIdx and threadIdx, or the rest of the GPU is idle.`;
    return h("strong.wb-what.wb-one-thread", { title }, `⚠ ${subject} on one thread`);
  }
  const more = notes.length > 1 && muted(` (${counted(notes.length, "note")})`);
  return notes.length > 0 && h("span.wb-what.wb-note", { title: notes.join("\n") }, notes[0], more);
}

/**
 * @param {string} heading
 * @param {Child[]} items
 */
function listElements(heading, items) {
  const lines = items.map((item) => h("li", {}, item));
  return items.length > 0 && [h("strong", {}, heading), h("ul", {}, lines)];
}

/** @param {Estimate} estimate */
function detailElements(estimate) {
  const { time, card, range, limits, notes, doubts } = estimate;
  const causes = mainLimits(limits).map((limit) => [shareWords(limit), muted(`: ${meaningOf(limit[0])}`)]);
  return [
    h("p", {}, estimated(time), `, estimated for ${card}; ${range}. `, muted("It is not a measurement.")),
    estimatedLaunches(estimate),
    listElements("What limits it", causes),
    listElements("Notes", notes),
    listElements("Why the range is wide", doubts),
    h("p.wb-muted", {}, "For another card, choose it in the target menu."),
  ];
}

/**
 * One line of a fixed height. Its details open over the panes, so that nothing moves.
 * @param {Connection} widget
 */
export function estimateBar(widget) {
  const summary = h("div.wb-estimate-summary");
  const details = h("div.wb-estimate-details", { role: "group", "aria-label": "Details of the estimate" });
  let isOpen = false;
  const toggle = button("wb-quiet", "Why? ▾", () => show(!isOpen), {
    title: "Each launch, what limits it, and why the range is wide",
    "data-local": true,
  });
  const bar = h("section.wb-estimate", { "aria-label": "Estimate" }, summary, toggle, details);

  /** @param {boolean} open */
  function show(open) {
    const { current } = widget.get("_estimate");
    isOpen = open;
    toggle.hidden = !current;
    details.hidden = !(open && current);
    setAria(toggle, "expanded", open);
    fill(details, open && current && detailElements(current));
  }

  function summaryElements() {
    const { current, reason } = widget.get("_estimate");
    if (reason) return h("span.wb-what.wb-muted", { title: reason }, "No estimate. ", prose(reason));
    if (!current) return h("span.wb-busy", {}, "estimating");
    // A measurement takes the estimate's place in the toolbar, but may be of another card than the one chosen.
    const { cards, target } = widget.get("_toolbar");
    const isDisplaced = widget.get("_results").latency && cards.some(([card]) => card === target);
    const lead = isDisplaced ? [estimated(current.time), `, estimated for ${current.card}`] : "Estimated limits";
    return [noteElement(current), h("span.wb-muted.wb-lead", {}, lead), limitsBar(current.limits, true)];
  }

  bar.onkeydown = (event) => {
    if (event.key !== "Escape" || !isOpen) return;
    event.preventDefault();
    show(false);
  };
  widget.root.addEventListener("pointerdown", ({ target }) => {
    if (isOpen && target instanceof Node && !bar.contains(target)) show(false);
  });
  widget.watch(["_estimate"], () => show(isOpen));
  widget.watch(["_estimate", "_results", "_toolbar"], () => {
    bar.hidden = !widget.get("_estimate").applies;
    fill(summary, summaryElements());
  });
  return bar;
}
