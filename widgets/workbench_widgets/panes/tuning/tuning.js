import {
  button,
  closest,
  fill,
  fillOptions,
  h,
  iconButton,
  muted,
  placeholder,
  problems,
  working,
} from "../../common/dom.js";
import { estimated } from "../../common/estimates.js";
import { counted } from "../../common/numbers.js";
import { trialsPlot } from "./plot.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { TrialRow, TuningRun } from "../../protocol.js" */

/**
 * @param {TrialRow} row
 * @param {TuningRun} run
 */
function trialRow({ number, ok, result, detail }, run) {
  const outcome = ok && run.estimated ? estimated(result) : h("span", {}, result);
  outcome.classList.toggle("wb-bad", !ok);
  outcome.classList.toggle("wb-fastest", ok && number === run.best?.number);
  return h(
    "button.wb-trial-row",
    { type: "button", title: detail, "aria-label": `Open trial ${number}`, "data-trial": number, "data-key": number },
    h("span.wb-number-of", {}, String(number)),
    outcome,
    h("span.wb-what.wb-muted", {}, detail),
  );
}

/** @param {TuningRun} run */
function progressWords(run) {
  const { subject, state, stopped, error, wanted, done, resumed, failures } = run;
  const verbs = { running: "Tuning", stopping: "Stopping", over: stopped ? "Stopped tuning" : "Tuned" };
  const counts = [done < wanted ? `${done} of ${counted(wanted, "trial")}` : counted(done, "trial")];
  if (resumed) counts.push(`${resumed} from the records`);
  if (failures.length) counts.push(`${failures.length} failed`);
  const how = run.estimated ? ` by estimate for ${run.device}, with nothing timed` : "";
  const words = `${verbs[state]} ${subject}${how}: ${counts.join(", ")}`;
  if (state !== "over" || stopped || error) return words;
  if (resumed >= wanted) return `${words}. Ask for more trials to go on.`;
  return done < wanted ? `${words}. It found no more to try.` : words;
}

/** @param {TuningRun} run */
function bestWords(run) {
  if (!run.best) return null;
  const { time, gain, again } = run.best;
  if (run.estimated) return ["best ", h("strong", {}, estimated(time)), gain && muted(`; against trial 0, ${gain}`)];
  const lead = again ? "best, timed again: " : "best ";
  return [lead, h("strong", {}, time), gain && muted(`, ${gain} as fast as trial 0`)];
}

/** @param {TuningRun} run */
function plotContent(run) {
  if (run.points.length) return trialsPlot(run);
  if (run.state !== "over") return working(`waiting for the first ${run.estimated ? "estimate" : "timing"}`);
  return placeholder("", run.estimated ? "No trial could be estimated." : "No trial was both correct and timed.");
}

/**
 * @param {Connection} widget
 * @param {number | undefined} number
 */
function openTrial(widget, number) {
  const { run } = widget.get("_tuning");
  if (run && number !== undefined) widget.send({ do: "trial", run: run.id, number });
}

/**
 * What to tune, the buttons, and why the tuner cannot start.
 * @param {Connection} widget
 */
function controlElements(widget) {
  const mode = h("select", { "aria-label": "What to tune" });
  const by = h("select", { "aria-label": "How to rank the trials" });
  const trials = h("input", { type: "text", size: 4, inputMode: "numeric", "aria-label": "Trials" });
  const start = h("button.wb-button.wb-primary", { type: "submit" }, "Start");
  const stop = button("wb-button", "Stop", () => widget.send({ do: "stop" }));
  const winner = h("span");
  const openBest = button("wb-button", "Open the best", () =>
    openTrial(widget, widget.get("_tuning").run?.best?.number),
  );
  const close = iconButton("×", "Close the tuner", () => widget.send({ do: "tuner", open: false }));
  const notices = h("div");
  const head = h(
    "form.wb-head",
    {},
    h("span.wb-title", {}, "Tune"),
    mode,
    by,
    h("label.wb-field", {}, trials, muted("trials")),
    start,
    stop,
    h("span.wb-tools", {}, winner, openBest, close),
  );
  head.onsubmit = (event) => {
    event.preventDefault();
    widget.send({ do: "tune", mode: mode.value, by: by.options.length > 1 ? by.value : "", trials: trials.value });
  };

  /** @param {string} reason */
  function untimedNotice(reason) {
    const kind = widget.get("_toolbar").instead ?? "cpu";
    function tuneInstead() {
      widget.send({ do: "target", kind });
      widget.send({ do: "tune", trials: trials.value });
    }
    const label = kind === "cuda" ? "Tune for CUDA" : "Tune for the CPU";
    const offer = button("wb-button", label, tuneInstead, { "data-key": "instead" });
    return h("p.wb-notice", {}, h("span", {}, `Cannot tune. ${reason}`), offer);
  }

  let drawnSettings = "";
  widget.watch(["_tuning"], () => {
    const tuning = widget.get("_tuning");
    if (!tuning.modes) return;
    // Or a redraw would undo what the user has chosen and not yet started.
    const settings = String([tuning.modes, tuning.mode, tuning.ways, tuning.by, tuning.trials]);
    if (settings !== drawnSettings) {
      drawnSettings = settings;
      fillOptions(mode, tuning.modes, tuning.mode);
      fillOptions(by, tuning.ways, tuning.by ?? "");
      by.hidden = !tuning.ways.some(([way]) => way === "estimate");
      trials.value = String(tuning.trials);
    }
    const { run } = tuning;
    const isBusy = run !== null && run.state !== "over";
    for (const control of [mode, by, trials, close]) control.disabled = isBusy;
    start.hidden = isBusy;
    start.disabled = Boolean(tuning.untimed);
    stop.hidden = !isBusy;
    stop.disabled = run?.state === "stopping";
    openBest.hidden = !run?.best;
    fill(winner, run && bestWords(run));
    fill(notices, tuning.untimed && !isBusy && untimedNotice(tuning.untimed), problems([tuning.problem, run?.error]));
  });
  return [head, notices];
}

/**
 * The progress of the latest run, its plot and its list of trials.
 * @param {Connection} widget
 */
function runElements(widget) {
  const progress = h("span.wb-what.wb-muted");
  const status = h("div.wb-notice", {}, progress);
  const plot = h("div.wb-figure-box");
  const list = h("div.wb-scroll", { role: "group", "aria-label": "Trials so far" });
  const body = h("div.wb-trials", {}, plot, h("div.wb-fill", {}, list));

  /** @param {MouseEvent} event */
  function choose(event) {
    const trial = closest(event.target, "[data-trial]");
    if (trial && !event.button) openTrial(widget, Number(trial.dataset.trial));
  }
  // Trials keep coming, so what was pressed may be gone by the time that the click is complete.
  body.onpointerdown = choose;
  body.onclick = (event) => {
    const isFromKeyboard = event.detail === 0;
    if (isFromKeyboard) choose(event);
  };

  let drawn = "";
  widget.watch(["_tuning"], () => {
    const { run } = widget.get("_tuning");
    status.hidden = !run;
    body.hidden = !run || (run.state === "over" && !run.done);
    const identity = JSON.stringify(run);
    if (!run || identity === drawn) return;
    drawn = identity;
    progress.textContent = progressWords(run);
    const percent = run.state === "over" ? 0 : (100 * run.done) / run.wanted;
    status.style.setProperty("--done", `${percent}%`);
    fill(plot, plotContent(run));
    const rows = run.rows.map((row) => trialRow(row, run));
    fill(list, rows);
  });
  return [status, body];
}

/**
 * A drawer under the toolbar, so that a trial which is clicked opens in the graph just below.
 * @param {Connection} widget
 */
export function tuningPane(widget) {
  const pane = h("section.wb-pane.wb-tuning", { "aria-label": "Tuning" }, controlElements(widget), runElements(widget));
  widget.watch(["_tuning"], () => {
    pane.hidden = !widget.get("_tuning").modes;
  });
  return pane;
}
