import { button, fill, fillOptions, h, iconButton, placeholder, working } from "./dom.js";
import { counted, drawing, roundTicks, s, text } from "./svg.js";

const TRIALS_PLOT = { width: 560, height: 176, left: 58, right: 14, top: 12, bottom: 34 };

function formatTime(microseconds) {
  const [size, unit] = microseconds >= 1e6 ? [1e6, "s"] : microseconds >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  return `${Number((microseconds / size).toPrecision(3))} ${unit}`;
}

function timeTicks(low, high) {
  const factors = high > 100 * low ? [1] : high > 5 * low ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const powers = Array.from({ length: 14 }, (_, power) => 10 ** (power - 3));
  return powers.flatMap((power) => factors.map((factor) => factor * power)).filter((at) => low <= at && at <= high);
}

/** A dot for each trial, and a line for the best so far. A failed trial is a cross on the axis. */
function trialsPlot({ points, failures, wanted, done, best, device }) {
  const { width, height, left, right, top, bottom } = TRIALS_PLOT;
  const times = points.map(([, time]) => time);
  const low = times.reduce((a, b) => Math.min(a, b)) / 1.3;
  // A few very slow trials would flatten the rest, so they sit on the top edge.
  const ceiling = Math.max(low * 20, times[0] * 1.5);
  const high = Math.max(Math.min(times.reduce((a, b) => Math.max(a, b)) * 1.15, ceiling), low * 2.5);
  const last = Math.max(wanted, done, points.at(-1)[0] + 1);
  const x = (number) => left + ((number + 0.5) / last) * (width - left - right);
  const y = (time) => top + (Math.log(high / Math.min(time, high)) / Math.log(high / low)) * (height - top - bottom);
  let least = Infinity;
  const records = points.filter(([, time]) => time < least && (least = time));
  const stairs = records.map(([number, time], at) => (at ? `H${x(number)}V${y(time)}` : `M${x(number)} ${y(time)}`));
  const dot = ([number, time]) =>
    s(`circle.wb-trial.${number === best.number ? "wb-best" : time > high ? "wb-beyond" : ""}`, {
      cx: x(number),
      cy: y(time),
      r: number === best.number ? 4.5 : last > 300 ? 2 : 3,
      "data-trial": number,
      title: `Trial ${number}: ${formatTime(time)}. Click to open it.`,
    });
  const floor = height - bottom;
  return drawing("Plot of the best time so far", [0, 0, width, height], [
    timeTicks(low, high).map((time) => [
      s("path.wb-gridline", { d: `M${left} ${y(time)}H${width - right}` }),
      text(left - 6, y(time), formatTime(time), "end"),
    ]),
    s("path.wb-axis", { d: `M${left} ${top}V${floor}H${width - right}` }),
    roundTicks(last - 1, 8).map((number) => text(x(number), floor + 11, number)),
    text((left + width) / 2, height - 7, `trial, on the ${device.slice(0, 64)}`),
    s("path.wb-stairs", { d: `${stairs.join("")}H${x(Math.max(done - 1, points.at(-1)[0]))}` }),
    s("path.wb-failures", { d: failures.map((number) => `M${x(number) - 2.5} ${floor - 2.5}l5 5m0 -5l-5 5`).join("") }),
    points.map(dot),
  ]);
}

function trialRow({ number, ok, result, detail }, best) {
  return h(
    "button.wb-trial-row",
    { type: "button", title: detail, "aria-label": `Open trial ${number}`, "data-trial": number, "data-key": number },
    h("span.wb-number-of", {}, String(number)),
    h(!ok ? "span.wb-bad" : number === best?.number ? "span.wb-fastest" : "span", {}, result),
    h("span.wb-what.wb-muted", {}, detail),
  );
}

function progressWords({ subject, state, stopped, error, wanted, done, resumed, failures }) {
  const verb = state === "stopping" ? "Stopping" : state === "running" ? "Tuning" : stopped ? "Stopped tuning" : "Tuned";
  const count = done < wanted ? `${done} of ${counted(wanted, "trial")}` : counted(done, "trial");
  const notes = [resumed && `${resumed} from the records`, failures.length && `${failures.length} failed`];
  const ending = resumed >= wanted ? ". Ask for more trials to go on." : done < wanted ? ". It found no more to try." : "";
  const more = state === "over" && !stopped && !error ? ending : "";
  return `${verb} ${subject}: ${[count, ...notes.filter(Boolean)].join(", ")}${more}`;
}

/** A drawer under the toolbar, so that a trial which is clicked opens in the graph just below. */
export function tuningPane(bench) {
  const mode = h("select", { "aria-label": "What to tune" });
  const trials = h("input", { type: "text", size: 4, inputMode: "numeric", "aria-label": "Trials" });
  const start = h("button.wb-button.wb-primary", { type: "submit" }, "Start");
  const stop = button("wb-button", "Stop", () => bench.send("stop"));
  const close = iconButton("×", "Close the tuner", () => bench.send("tuner", { open: false }));
  const progress = h("span.wb-what.wb-muted");
  const winner = h("span");
  const openBest = button("wb-button", "Open the best", () => open(run.best.number));
  const notices = h("div");
  const [plot, rows] = [h("div.wb-figure-box"), h("div.wb-scroll", { role: "group", "aria-label": "Trials so far" })];
  const body = h("div.wb-trials", {}, plot, h("div.wb-fill", {}, rows));
  let run;
  let settings;
  const open = (number) => bench.send("trial", { run: run.id, number });
  // Trials keep coming, so what was pressed may be gone by the time that the click is complete.
  function choose(event) {
    const trial = event.target.closest("[data-trial]");
    if (trial && !event.button) open(Number(trial.dataset.trial));
  }
  body.onpointerdown = choose;
  body.onclick = (event) => event.detail || choose(event);
  function onsubmit(event) {
    event.preventDefault();
    bench.send("tune", { mode: mode.value, trials: trials.value });
  }
  function onTheCpu() {
    bench.send("target", { kind: "cpu" });
    bench.send("tune", { trials: trials.value });
  }
  const head = h(
    "form.wb-head",
    { onsubmit },
    h("span.wb-title", {}, "Tune"),
    mode,
    h("label.wb-field", {}, trials, h("span.wb-muted", {}, "trials")),
    start,
    stop,
    h("span.wb-tools", {}, winner, openBest, close),
  );
  const status = h("div.wb-notice", {}, progress);
  const pane = h("section.wb-pane.wb-tuning", { "aria-label": "Tuning" }, head, notices, status, body);

  bench.watch(["_tuning"], (tuning) => {
    pane.hidden = !tuning.modes;
    if (pane.hidden) return;
    const changed = JSON.stringify(tuning.run) !== JSON.stringify(run);
    run = tuning.run;
    const busy = Boolean(run && run.state !== "over");
    if (settings !== String([tuning.modes, tuning.mode, tuning.trials])) {
      fillOptions(mode, tuning.modes, tuning.mode);
      trials.value = tuning.trials;
    }
    settings = String([tuning.modes, tuning.mode, tuning.trials]);
    start.hidden = mode.disabled = trials.disabled = close.disabled = busy;
    start.disabled = Boolean(tuning.untimed);
    stop.hidden = !busy;
    stop.disabled = run?.state === "stopping";
    openBest.hidden = !run?.best;
    const { time, gain, again } = run?.best ?? {};
    fill(winner, time && [again ? "best, timed again: " : "best ", h("strong", {}, time)], gain && h("span.wb-muted", {}, `, ${gain} as fast as trial 0`));
    const offer = button("wb-button", "Tune for the CPU", onTheCpu, { "data-key": "cpu" });
    fill(
      notices,
      tuning.untimed && !busy && h("p.wb-notice", {}, h("span", {}, `Cannot tune. ${tuning.untimed}`), offer),
      [tuning.problem, run?.error].filter(Boolean).map((words) => h("p.wb-problem", { role: "alert" }, words)),
    );
    status.hidden = !run;
    body.hidden = !run || (!busy && !run.done);
    if (!run || !changed) return;
    progress.textContent = progressWords(run);
    status.style.setProperty("--done", busy ? `${(100 * run.done) / run.wanted}%` : "0%");
    const nothing = busy ? working("waiting for the first timing") : placeholder("", "No trial was both correct and timed.");
    fill(plot, run.points.length ? trialsPlot(run) : nothing);
    fill(rows, run.rows.map((row) => trialRow(row, run.best)));
  });
  return pane;
}
