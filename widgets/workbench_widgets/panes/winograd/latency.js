import { button, h, muted, prose } from "../../common/dom.js";
import { estimated } from "../../common/estimates.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { LatencyRow, Replay, VariantLatency } from "../../protocol.js" */

const ROWS = {
  replayed: ["Your schedule", "The current step's schedule, replayed on this variant"],
  unfused: ["Not fused", "The rules' schedule, with the transforms apart from the product"],
  fused: ["Fused", "The rules' schedule, with the transforms and the product together"],
  direct: ["Direct", "The rules' schedule of the same layer without Winograd"],
};
const MOST_NUMBERS = 6;

/** @param {number[]} numbers */
function dependentsWords(numbers) {
  if (!numbers.length) return "";
  if (numbers.length === 1) return ` Step ${numbers[0]} needs it, and is left out too.`;
  const more = numbers.length > MOST_NUMBERS ? ` and ${numbers.length - MOST_NUMBERS} more` : "";
  return ` Steps ${numbers.slice(0, MOST_NUMBERS).join(", ")}${more} need it, and are left out too.`;
}

/**
 * Each step that was left out or changed, and why.
 * @param {Replay} replay
 */
export function departuresList({ departures }) {
  const items = departures.map(({ number, code, reason, adapted, dependents }) => {
    const fate = h("strong", {}, `Step ${number} is ${adapted ? "adapted" : "left out"}: `);
    return h("li", {}, fate, h("code", {}, code), " ", prose(reason), muted(dependentsWords(dependents)));
  });
  return h("ul.wb-departures", { "aria-label": "Steps that differ" }, items);
}

/** @param {LatencyRow} row */
function launchesBar({ launches, estimated: isEstimated }) {
  const parts = launches.map(({ name, time, share }) => {
    return h("span", { style: `width: ${100 * share}%`, title: `${name}: ${time}` }, h("span", {}, name));
  });
  const label = launches.map(({ name, time }) => `${name} ${time}`).join(", ");
  return h("div.wb-launches-bar", { role: "img", "aria-label": label, "data-estimated": isEstimated }, parts);
}

/**
 * @param {Connection} widget
 * @param {LatencyRow} row
 * @param {boolean} willHaveTime
 */
function rowElement(widget, row, willHaveTime) {
  const { schedule, time, detail, reason } = row;
  const [name, title] = ROWS[schedule];
  const figure = row.estimated ? estimated(time, detail) : h("span", { title: detail }, time);
  const open = () => schedule !== "direct" && widget.send({ do: "winograd_open", schedule });
  const opens = row.scheduled && (schedule === "fused" || schedule === "unfused");
  const wait = !reason && (willHaveTime ? h("span.wb-busy", {}, "working") : muted("not measured"));
  const heading = h(
    "div.wb-row",
    {},
    h("span", { title }, name),
    opens && button("wb-quiet", "Open", open, { "aria-label": `Open: ${name}`, "data-key": schedule }),
    h(
      "span.wb-tools",
      {},
      row.provisional && h("span.wb-busy", {}, "compiling"),
      time ? h("strong", {}, figure) : wait,
    ),
  );
  const why = reason && h("p.wb-muted.wb-variant-reason", { title: reason }, prose(reason));
  return h("div.wb-variant-row", { "data-schedule": schedule }, heading, why || launchesBar(row));
}

/**
 * @param {Connection} widget
 * @param {VariantLatency} latency
 */
export function latencyElements(widget, { rows, replay, will_have_times, untimed }) {
  if (!rows.length) return h("p.wb-muted", {}, "This variant has no program to time.");
  const differs = replay?.departures.length;
  const elements = rows.map((row) => rowElement(widget, row, will_have_times));
  const notes = [untimed, replay?.summary].map((note) => note && h("p.wb-muted", {}, note));
  return [elements, notes, differs ? departuresList(replay) : null];
}
