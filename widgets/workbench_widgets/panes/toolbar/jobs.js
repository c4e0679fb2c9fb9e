import { button, h } from "../../common/dom.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Job, Views } from "../../protocol.js" */

const TICK_MILLISECONDS = 250;

/** @param {number} seconds */
function clockWords(seconds) {
  const whole = Math.floor(seconds);
  if (whole < 1) return "";
  return whole < 60 ? ` ${whole} s` : ` ${Math.floor(whole / 60)} min ${whole % 60} s`;
}

/**
 * A job that is under way, with its Stop. It is changed in place, so that a redraw never takes the button from under
 * a click.
 * @template {keyof Views} Trait
 * @param {Connection} widget
 * @param {Trait} trait
 * @param {(view: Views[Trait]) => Job | null | undefined | false} jobOf
 * @param {"stop" | "stop_jobs" | "stop_sweep"} stopMessage
 * @param {string} stopMeaning
 */
export function jobElement(widget, trait, jobOf, stopMessage, stopMeaning) {
  const doing = h("span.wb-busy");
  const clock = h("span.wb-clock", { role: "timer" });
  const detail = h("div.wb-muted");
  const words = h("div.wb-job-words", {}, h("div", {}, doing, clock), detail);
  const stop = button("wb-button", "Stop", () => widget.send({ do: stopMessage }), {
    title: stopMeaning,
    "aria-label": stopMeaning,
  });
  const element = h("div.wb-job", {}, stop, words);

  /** @type {number | undefined} */
  let ticking;
  widget.onClose(() => clearInterval(ticking));
  widget.watch([trait], () => {
    const job = jobOf(widget.get(trait));
    clearInterval(ticking);
    element.hidden = !job;
    doing.textContent = job ? job.doing : "";
    detail.textContent = job ? job.detail : "";
    clock.textContent = "";
    if (!job) return;
    words.title = `${job.doing}\n${job.detail}`.trim();
    stop.disabled = !job.can_stop;
    if (job.seconds === null) return;
    const started = performance.now() - 1000 * job.seconds;
    const tick = () => {
      clock.textContent = clockWords((performance.now() - started) / 1000);
    };
    tick();
    ticking = setInterval(tick, TICK_MILLISECONDS);
  });
  return element;
}
