import { fill, fillTabs, h, muted, placeholder, setAria, tabListElement } from "../../common/dom.js";
import { estimatedLaunches } from "../../common/estimates.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Estimate, Latency, Markup } from "../../protocol.js" */

/** @typedef {"steps" | "launches" | "roofline"} Tab */

/** @type {Tab[]} */
const TABS = ["steps", "launches", "roofline"];
const TITLES = { steps: "By step", launches: "By launch", roofline: "Roofline" };

/**
 * @param {Markup} svg
 * @param {string} label
 */
function plotElement(svg, label) {
  // Views share a page, and a plot refers to its own parts by id.
  const prefix = `wb${Math.random().toString(36).slice(2)}`;
  const innerHTML = svg.replace(/(\bid="|href="#|url\(#)/g, `$1${prefix}`);
  return h("div.wb-plot", { role: "img", "aria-label": label, innerHTML });
}

/** @param {Latency} latency */
function barsElement({ launches, baseline }) {
  const rows = launches.map(({ name, time, share, setup }) => {
    const bar = h("span.wb-bar", { style: `width: ${Math.max(share * 100, 0.5)}%` });
    bar.classList.toggle("wb-setup", setup);
    return [h("code", { title: name }, name), h("span", {}, bar), h("span", {}, time, setup && muted(" once"))];
  });
  const note = baseline && h("p.wb-muted", {}, `${baseline.name} takes ${baseline.median} for the whole.`);
  return h("div.wb-bars", {}, rows, note);
}

/** @param {Estimate} estimate */
function estimatedBarsElement(estimate) {
  const bars = estimatedLaunches(estimate);
  bars.append(h("p.wb-muted", {}, `Estimated for ${estimate.card}. The parts of a bar are what limits that launch.`));
  return bars;
}

/**
 * @param {Connection} widget
 * @param {Tab} tab
 */
function whyEmpty(widget, tab) {
  const toolbar = widget.get("_toolbar");
  const results = widget.get("_results");
  if (toolbar.builds === false) return "This is drawn once the schedule can run.";
  const { applies, current, reason } = widget.get("_estimate");
  if (tab === "roofline" && (applies || results.latency)) return "This kernel does no arithmetic.";
  if (current) return "Every launch depends only on constants, so a call takes no time.";
  if (applies) return reason || "Waiting for the estimate.";
  if (!toolbar.can_measure) return "An emulated run is a check, and never a timing.";
  if (toolbar.tuner_has_device) return `The ${toolbar.sweeping ? "sweep" : "tuner"} has the device.`;
  return results.activity ? "Waiting for the measurement." : "Press Measure to time this step.";
}

/** @param {Connection} widget */
export function latencyPane(widget) {
  const tabList = tabListElement("Plots");
  const panel = h("div.wb-scroll", { role: "tabpanel" });
  const untimed = h("p.wb-notice");
  /** @type {Tab} */
  let tab = "steps";
  /** @type {Latency | Estimate | Markup} */
  let drawn = "";
  let isInView = false; // a plot costs Python more than a click does

  function draw() {
    const toolbar = widget.get("_toolbar");
    const plots = widget.get("_plots");
    fillTabs(tabList, Object.values(TITLES), TABS.indexOf(tab), (position) => {
      tab = TABS[position];
      draw();
    });
    // Where there is no estimate either, the line under the toolbar says it.
    untimed.hidden = toolbar.can_measure || !widget.get("_estimate").applies;
    untimed.textContent = untimed.hidden ? "" : toolbar.untimed;
    if (!isInView) return;
    if (tab !== "launches") widget.want(tab, plots.stamp);

    const launches = widget.get("_results").latency ?? widget.get("_estimate").current ?? "";
    const shown = tab === "launches" ? launches : plots[tab];
    // The last plot stays, dimmed, until the next is ready.
    setAria(panel, "busy", shown === null);
    setAria(panel, "label", TITLES[tab]);
    if (shown === null || (shown && shown === drawn)) return;
    drawn = shown;
    if (!shown) fill(panel, placeholder("", whyEmpty(widget, tab)));
    else if (typeof shown === "object") fill(panel, "card" in shown ? estimatedBarsElement(shown) : barsElement(shown));
    else fill(panel, plotElement(shown, tab === "steps" ? "Plot of latency by step" : "Roofline plot"));
  }

  widget.watch(["_toolbar", "_results", "_estimate", "_plots"], draw);
  const observer = new ResizeObserver(([{ contentRect }]) => {
    isInView = contentRect.width > 0;
    draw();
  });
  observer.observe(panel);
  widget.onClose(() => observer.disconnect());
  const head = h("div.wb-head", {}, h("span.wb-title", {}, "Latency"), tabList);
  return h("section.wb-pane.wb-latency", { "aria-label": "Latency" }, head, untimed, h("div.wb-fill", {}, panel));
}
