import {
  button,
  fill,
  fillOptions,
  h,
  iconButton,
  local,
  muted,
  placeholder,
  problems,
  prose,
  setAria,
  working,
} from "../../common/dom.js";
import { estimated } from "../../common/estimates.js";
import { counted } from "../../common/numbers.js";
import { Chart } from "./chart.js";
import { AxisFields } from "./form.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Sweeper, SweepMetric, SweepRun } from "../../protocol.js" */

/** @type {SweepMetric[]} */
const METRICS = ["latency", "registers", "occupancy"];

/** @param {Connection} widget */
function isOpen(widget) {
  return Boolean(widget.get("_sweep").ways);
}

/** @param {SweepRun | null} run */
function isBusy(run) {
  return run?.state === "running" || run?.state === "stopping";
}

/** @param {SweepRun} run */
function doneCount({ cells }) {
  return cells.filter(({ status }) => status !== "waiting").length;
}

/**
 * @param {SweepRun} run
 * @param {boolean} isOtherTarget
 */
function progressWords(run, isOtherTarget) {
  const { cells, source } = run;
  const done = doneCount(run);
  const total = counted(cells.length, "kernel");
  const failed = done - cells.filter(({ status }) => status === "ok").length;
  const counts = `${done < cells.length ? `${done} of ${total}` : total}${failed ? `, ${failed} with no time` : ""}`;
  const words = `Of ${run.subject}${source && `, ${source}`}: ${counts}`;
  return isOtherTarget ? `For an earlier target. ${words}` : words;
}

/** @param {SweepRun} run */
function activityElement({ state, obstacle }) {
  if (state === "finished") return null;
  if (state === "stopped") return h("span", {}, "stopped");
  return h("span.wb-busy", {}, state === "stopping" ? "stopping" : obstacle || "sweeping");
}

/**
 * All that is known of one cell.
 * @param {SweepRun} run
 * @param {number} number
 * @param {number | null} current
 */
function cellDetail(run, number, current) {
  const { label, status, figures, notes, reason } = run.cells[number];
  const time = figures.latency?.[1];
  const heading = h(
    "p",
    {},
    h("code", {}, label),
    number === run.best && h("span.wb-fastest", {}, run.estimated ? " ★ fastest by estimate" : " ★ fastest"),
    number === current && h("span.wb-sweep-current", {}, "current"),
  );
  if (status === "waiting") return [heading, h("p.wb-muted", {}, "Not tried yet.")];
  if (!time) return [heading, h("p", {}, h("span.wb-bad", {}, `${status}: `), prose(reason))];
  const figure = h("strong", {}, run.estimated ? estimated(time) : time);
  return [heading, h("p", {}, figure, muted(notes.map((note) => `, ${note}`))), reason && h("p.wb-bad", {}, reason)];
}

/** @param {Sweeper} sweeper */
function invitation({ form, by }) {
  if (!form) return working("finding the schedule's factors");
  if (!form.options.length) {
    return placeholder("Nothing to sweep yet", "Split a loop, tile a block or accept a suggestion first.");
  }
  const how = by === "estimate" ? "compiled and estimated" : "checked and timed";
  return placeholder("", by ? `Press Start, and each combination of these values is ${how}.` : "");
}

/** @param {Connection} widget */
export function sweepButton(widget) {
  const opener = button("wb-button", "Sweep", () => widget.send({ do: "sweeper", open: !isOpen(widget) }), {
    title: "See how the latency depends on one or two factors",
  });
  widget.watch(["_sweep"], () => setAria(opener, "expanded", isOpen(widget)));
  return opener;
}

/**
 * What to sweep, the buttons, and why a sweep cannot start.
 * @param {Connection} widget
 * @param {HTMLElement} metric
 */
function controlsElement(widget, metric) {
  /** @param {"sweep" | "sweep_axes"} action */
  function send(action) {
    widget.send({ do: action, axes: fields.axes, by: by.options.length > 1 ? by.value : "" });
  }
  const fields = new AxisFields(() => send("sweep_axes"));
  const by = h("select", { "aria-label": "Where the latencies come from", onchange: () => send("sweep_axes") });
  const start = h("button.wb-button.wb-primary", { type: "submit" });
  const stop = button("wb-button", "Stop", () => widget.send({ do: "stop_sweep" }));
  const close = iconButton("×", "Close the sweep", () => widget.send({ do: "sweeper", open: false }));
  const notices = h("div");
  const tools = h("span.wb-tools", {}, start, stop, close);
  const head = h("div.wb-head", {}, h("span.wb-title", {}, "Sweep"), metric, by, tools);
  const controls = h("form", {}, head, fields.element, notices);
  controls.onsubmit = (event) => {
    event.preventDefault();
    send("sweep");
  };

  /** @param {Sweeper} sweeper */
  function cannotNotice({ cannot, ways }) {
    const kind = ways.length ? null : widget.get("_toolbar").instead;
    const label = kind === "cuda" ? "Switch to CUDA" : "Switch to the CPU";
    const offer = kind && button("wb-button", label, () => widget.send({ do: "target", kind }), { "data-key": kind });
    return h("p.wb-notice", {}, h("span", {}, `Cannot sweep. ${cannot}`), offer);
  }

  let drawnWays = "";
  widget.watch(["_sweep"], () => {
    const sweeper = widget.get("_sweep");
    if (!sweeper.ways) return;
    const { form, ways, run } = sweeper;
    const busy = isBusy(run);
    if (String([ways, sweeper.by]) !== drawnWays) {
      drawnWays = String([ways, sweeper.by]);
      fillOptions(by, ways, sweeper.by ?? "");
    }
    by.hidden = ways.length < 2;
    by.disabled = busy;
    fields.element.hidden = !form?.options.length;
    if (form) fields.draw(form, busy);
    start.textContent = sweeper.resumes ? "Resume" : "Start";
    start.hidden = busy;
    start.disabled = Boolean(sweeper.cannot) || fields.element.hidden;
    stop.hidden = !busy;
    stop.disabled = run?.state === "stopping";
    fill(notices, sweeper.cannot && !busy && cannotNotice(sweeper), problems([sweeper.problem, run?.error]));
  });
  return controls;
}

/**
 * The progress of the latest sweep, its chart, and the cell that is pointed at, or else the current or the fastest.
 * @param {Connection} widget
 * @param {HTMLSelectElement} metric
 */
function runElements(widget, metric) {
  const status = h("div.wb-notice.wb-sweep-progress");
  const detail = h("div.wb-sweep-detail", { role: "status", "aria-label": "The cell" });
  const empty = h("div.wb-fill");
  const chart = new Chart(open, drawDetail);

  /** @param {number} cell */
  function open(cell) {
    const { run } = widget.get("_sweep");
    if (run?.cells[cell].opens) widget.send({ do: "sweep_cell", run: run.id, cell });
  }

  let drawnDetail = "";
  function drawDetail() {
    const { run, current = null } = widget.get("_sweep");
    if (!run) return;
    const failure = run.cells.findIndex(({ reason }) => reason);
    const number = chart.pointedAt ?? current ?? run.best ?? Math.max(failure, 0);
    const identity = JSON.stringify([run.cells[number], run.estimated, number === run.best, number === current]);
    if (identity === drawnDetail) return;
    drawnDetail = identity;
    fill(detail, cellDetail(run, number, current));
  }

  let drawn = "";
  function draw() {
    const sweeper = widget.get("_sweep");
    if (!sweeper.ways) return;
    const { run, current } = sweeper;
    const hasUsage = run ? run.cells.some(({ figures }) => figures.registers) : false;
    metric.hidden = !hasUsage && !(sweeper.has_usage && !sweeper.other_target);
    const chosen = metric.hidden ? "latency" : METRICS[metric.selectedIndex];
    empty.hidden = Boolean(run);
    for (const element of [status, chart.element, detail]) element.hidden = !run;
    if (!run) return fill(empty, invitation(sweeper));
    const identity = JSON.stringify([run, current, chosen, sweeper.other_target]);
    if (identity === drawn) return;
    drawn = identity;
    const words = progressWords(run, sweeper.other_target);
    fill(status, h("span.wb-what", { title: words }, words), activityElement(run));
    status.style.setProperty("--done", `${isBusy(run) ? (100 * doneCount(run)) / run.cells.length : 0}%`);
    chart.draw(run, chosen, current);
    drawDetail();
  }
  metric.onchange = draw;
  widget.watch(["_sweep"], draw);
  return [empty, status, chart.element, detail];
}

/** @param {Connection} widget */
export function sweepPane(widget) {
  const figures = METRICS.map((name) => h("option", {}, name));
  const metric = h("select", { "aria-label": "Figure" }, figures);
  local(metric);
  const parts = [controlsElement(widget, metric), runElements(widget, metric)];
  const pane = h("section.wb-pane.wb-sweep", { "aria-label": "Sweep" }, parts);
  widget.watch(["_sweep"], () => {
    pane.hidden = !isOpen(widget);
  });
  return pane;
}
