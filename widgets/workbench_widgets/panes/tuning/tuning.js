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

const RULE_OF_THE_FINAL =
  "Only the latest timing of the finalists counts, where one must beat trial 0's least time too.";

/**
 * Why a row's time counts, or does not.
 * @param {string} first
 * @param {boolean} overruled
 */
function timingWords(first, overruled) {
  if (first && overruled) return `First timed at ${first}, and then as a finalist. ${RULE_OF_THE_FINAL}`;
  if (first) return `Its median when the finalists were timed again, which overrules its first time of ${first}.`;
  return overruled ? "Timed only once, and not beside the finalists, whose new times decided." : "";
}

/**
 * @param {TrialRow} row
 * @param {TuningRun} run
 */
function trialRow({ number, ok, result, first, overruled, detail }, run) {
  const outcome = ok && run.estimated ? estimated(result) : h(overruled ? "s" : "span", {}, result);
  outcome.classList.toggle("wb-bad", !ok);
  const isBest = number === run.best?.number;
  outcome.classList.toggle("wb-fastest", isBest);
  const verdict = [
    isBest && h("span.wb-badge.wb-winner", {}, run.state === "over" ? "best" : "leads"),
    overruled && muted("overruled"),
    first && !overruled && muted("first ", h("s", {}, first)),
  ];
  const title = [timingWords(first, overruled), detail].filter(Boolean).join("\n");
  return h(
    "button.wb-trial-row",
    { type: "button", title, "aria-label": `Open trial ${number}`, "data-trial": number, "data-key": number },
    h("span.wb-number-of", {}, String(number)),
    outcome,
    h("span.wb-verdict", {}, verdict),
    h("span.wb-what.wb-muted", {}, detail),
  );
}

/** @param {TuningRun} run */
function progressWords(run) {
  const { subject, state, stopped, error, obstacle, wanted, done, resumed, failures } = run;
  const verbs = { running: "Tuning", stopping: "Stopping", over: stopped ? "Stopped tuning" : "Tuned" };
  const counts = [done < wanted ? `${done} of ${counted(wanted, "trial")}` : counted(done, "trial")];
  if (resumed) counts.push(`${resumed} resumed`);
  if (failures.length) counts.push(`${failures.length} failed`);
  const how = run.estimated ? ` by estimate for ${run.device}, with nothing timed` : "";
  const words = `${verbs[state]} ${subject}${how}: ${counts.join(", ")}`;
  if (state === "running" && obstacle) return `${words}. It is waiting. ${obstacle}.`;
  if (state === "running" && done >= wanted && !run.estimated) return `${words}. Timing the finalists again.`;
  if (state !== "over" || stopped || error) return words;
  if (resumed >= wanted) return `${words}. Ask for more trials to go on.`;
  return done < wanted ? `${words}. It found no more to try.` : words;
}

/** @param {TuningRun} run */
function bestWords(run) {
  if (!run.best) return null;
  const { number, time, gain, again } = run.best;
  const name = [run.state === "over" ? "Best: " : "Best so far: ", h("strong", {}, `trial ${number}`), ", "];
  if (run.estimated) return [name, h("strong", {}, estimated(time)), gain && muted(`; against trial 0, ${gain}`)];
  const basis = muted(again ? " when timed again" : " timed once", gain && `, ${gain} as fast as trial 0`);
  return [name, h("strong", {}, time), basis];
}

/**
 * @param {TuningRun} run
 * @param {DOMRect} size
 */
function plotContent(run, size) {
  if (run.points.length) return trialsPlot(run, size);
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
  const anew = button(
    "wb-button",
    "Start anew",
    () => widget.send({ do: "tune", ...choices(), trials: trials.value, anew: true }),
    {
      title: "Leave these trials, and begin a new search",
    },
  );
  const stop = button("wb-button", "Stop", () => widget.send({ do: "stop" }));
  const close = iconButton("×", "Close the tuner", () => widget.send({ do: "tuner", open: false }));
  const notices = h("div");
  const head = h(
    "form.wb-tuning-form",
    {},
    h("div.wb-tuning-line", {}, h("span.wb-title", {}, "Tune"), mode, h("span.wb-tools", {}, close)),
    h("div.wb-tuning-line", {}, by, h("label.wb-field", {}, trials, muted("trials")), start, anew, stop),
  );

  function choices() {
    return { mode: mode.value, by: by.options.length > 1 ? by.value : "" };
  }
  head.onsubmit = (event) => {
    event.preventDefault();
    widget.send({ do: "tune", ...choices(), trials: trials.value });
  };
  // Start and Stop take each other's place, so the second half of a double click would undo the first.
  /** @param {MouseEvent} click */
  function dropRepeat(click) {
    if (click.detail < 2 || !closest(click.target, "button")) return;
    click.preventDefault();
    click.stopPropagation();
  }
  head.addEventListener("click", dropRepeat, { capture: true });
  for (const menu of [mode, by]) menu.onchange = () => widget.send({ do: "tuning_options", ...choices() });
  trials.oninput = drawStart;

  /** The button says whether it will go on from earlier trials. */
  function drawStart() {
    const { resume, job } = widget.get("_tuning");
    const resumes = resume && Number(trials.value) > resume.above;
    start.textContent = resumes ? "Resume" : "Start";
    start.title = "Begin a new search";
    if (resumes) {
      const earlier = `${counted(resume.trials, "trial")} ${resume.from_records ? "in the records" : "so far"}`;
      start.title = `Go on from the ${earlier}. The number of trials is the total.`;
    }
    anew.hidden = !resumes || resume.from_records || Boolean(job);
  }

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
  let drawnTrials = 0;
  widget.watch(["_tuning"], () => {
    const tuning = widget.get("_tuning");
    if (!tuning.modes) return;
    // Or a redraw would undo what the user has chosen and not yet started.
    const settings = String([tuning.modes, tuning.mode, tuning.ways, tuning.by]);
    if (settings !== drawnSettings) {
      drawnSettings = settings;
      fillOptions(mode, tuning.modes, tuning.mode);
      fillOptions(by, tuning.ways, tuning.by ?? "");
      by.hidden = !tuning.ways.some(([way]) => way === "estimate");
    }
    if (tuning.trials !== drawnTrials) {
      drawnTrials = tuning.trials;
      trials.value = String(tuning.trials);
    }
    const { run } = tuning;
    const isBusy = run !== null && run.state !== "over";
    for (const control of [mode, by, trials]) control.disabled = isBusy;
    start.hidden = isBusy;
    start.disabled = Boolean(tuning.untimed);
    stop.hidden = !isBusy;
    stop.disabled = run?.state === "stopping";
    drawStart();
    fill(notices, tuning.untimed && !isBusy && untimedNotice(tuning.untimed), problems([tuning.problem, run?.error]));
  });
  return [head, notices];
}

/**
 * The progress of the latest run, its plot and its list of trials.
 * @param {Connection} widget
 */
function runElements(widget) {
  const progress = h("span");
  const status = h("div.wb-notice.wb-progress", {}, progress);
  const winner = h("span");
  const openBest = button("wb-button", "Open the best", () =>
    openTrial(widget, widget.get("_tuning").run?.best?.number),
  );
  const verdict = h("div.wb-notice.wb-best-trial", {}, winner, openBest);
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

  // It is drawn at the size of its box, so that its text is as large in a small pane as in a big one.
  function drawPlot() {
    const { run } = widget.get("_tuning");
    const size = plot.getBoundingClientRect();
    if (run && size.width) fill(plot, plotContent(run, size));
  }
  const resizes = new ResizeObserver(drawPlot);
  resizes.observe(plot);
  widget.onClose(() => resizes.disconnect());

  let drawn = "";
  widget.watch(["_tuning"], () => {
    const { run } = widget.get("_tuning");
    status.hidden = !run;
    verdict.hidden = !run?.best;
    body.hidden = !run || (run.state === "over" && !run.done);
    const identity = JSON.stringify(run);
    if (!run || identity === drawn) return;
    drawn = identity;
    fill(winner, bestWords(run));
    progress.textContent = progressWords(run);
    const percent = run.state === "over" ? 0 : (100 * run.done) / run.wanted;
    status.style.setProperty("--done", `${percent}%`);
    drawPlot();
    const rows = run.rows.map((row) => trialRow(row, run));
    fill(list, rows);
  });
  return [status, verdict, body];
}

/** @param {Connection} widget */
export function tuningPane(widget) {
  const pane = h("section.wb-pane.wb-tuning", { "aria-label": "Tuning" }, controlElements(widget), runElements(widget));
  widget.watch(["_tuning"], () => {
    pane.hidden = !widget.get("_tuning").modes;
  });
  return pane;
}
