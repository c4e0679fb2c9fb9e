import { button, fill, fillTabs, h, muted, placeholder, setAria, tabListElement } from "../../common/dom.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Latency, Markup } from "../../protocol.js" */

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

/**
 * @param {Connection} widget
 * @param {Tab} tab
 */
function whyEmpty(widget, tab) {
  const toolbar = widget.get("_toolbar");
  const results = widget.get("_results");
  if (toolbar.builds === false) return "This is drawn once the schedule can run.";
  if (tab === "roofline" && (toolbar.target === "cuda" || results.latency)) return "This kernel does no arithmetic.";
  if (!toolbar.can_measure) return "An emulated run is a check, and never a timing.";
  if (toolbar.tuning) return "The tuner has the device.";
  return results.activity ? "Waiting for the measurement." : "Press Measure to time this step.";
}

/** @param {Connection} widget */
export function latencyPane(widget) {
  const tabList = tabListElement("Plots");
  const panel = h("div.wb-scroll", { role: "tabpanel" });
  const whyUntimed = h("span");
  const useCpu = button("wb-button", "Switch to the CPU", () => widget.send({ do: "target", kind: "cpu" }));
  const untimed = h("p.wb-notice", {}, whyUntimed, useCpu);
  /** @type {Tab | undefined} */
  let chosen;
  /** @type {Latency | Markup} */
  let drawn = "";

  function draw() {
    const toolbar = widget.get("_toolbar");
    const plots = widget.get("_plots");
    // A card's roofline is the one plot that needs no timing.
    const usual = toolbar.target === "cuda" && !toolbar.can_measure ? "roofline" : "steps";
    const tab = chosen ?? usual;
    fillTabs(tabList, Object.values(TITLES), TABS.indexOf(tab), (position) => {
      chosen = TABS[position];
      draw();
    });
    untimed.hidden = toolbar.can_measure;
    whyUntimed.textContent = toolbar.untimed;
    if (tab !== "launches") widget.want(tab, plots.stamp);

    const shown = tab === "launches" ? (widget.get("_results").latency ?? "") : plots[tab];
    // The last plot stays, dimmed, until the next is ready.
    setAria(panel, "busy", shown === null);
    setAria(panel, "label", TITLES[tab]);
    if (shown === null || (shown && shown === drawn)) return;
    drawn = shown;
    if (!shown) fill(panel, placeholder("", whyEmpty(widget, tab)));
    else if (typeof shown === "object") fill(panel, barsElement(shown));
    else fill(panel, plotElement(shown, tab === "steps" ? "Plot of latency by step" : "Roofline plot"));
  }

  widget.watch(["_toolbar", "_results", "_plots"], draw);
  const head = h("div.wb-head", {}, h("span.wb-title", {}, "Latency"), tabList);
  return h("section.wb-pane.wb-latency", { "aria-label": "Latency" }, head, untimed, h("div.wb-fill", {}, panel));
}
