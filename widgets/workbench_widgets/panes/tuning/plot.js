import { range, roundTicks } from "../../common/numbers.js";
import { drawing, s, text } from "../../common/svg.js";

/** @import { TrialTime, TuningRun } from "../../protocol.js" */

// The margins around the axes.
const LEFT = 54;
const TOP = 8;
const RIGHT_MARGIN = 12;
const BOTTOM_MARGIN = 32;
const LABEL_HEIGHT = 14;

/** @param {number} microseconds */
function formatTime(microseconds) {
  /** @param {number} unit */
  const inUnitsOf = (unit) => Number((microseconds / unit).toPrecision(3));
  if (microseconds >= 1e6) return `${inUnitsOf(1e6)} s`;
  if (microseconds >= 1e3) return `${inUnitsOf(1e3)} ms`;
  return `${inUnitsOf(1)} µs`;
}

/**
 * Round times for a logarithmic axis: the wider it is, the fewer in each decade.
 * @param {number} low
 * @param {number} high
 */
function timeTicks(low, high) {
  let factors = [1, 1.5, 2, 3, 5, 7];
  if (high > 5 * low) factors = [1, 2, 5];
  if (high > 100 * low) factors = [1];
  const decades = range(14).map((power) => 10 ** (power - 3));
  const times = decades.flatMap((decade) => factors.map((factor) => factor * decade));
  return times.filter((time) => low <= time && time <= high);
}

/**
 * Those of the rising `ticks` whose labels keep clear of each other.
 * @param {number[]} ticks
 * @param {(time: number) => number} y
 */
function spaced(ticks, y) {
  const kept = ticks.slice(0, 1);
  for (const tick of ticks) {
    if (y(kept[kept.length - 1]) - y(tick) >= LABEL_HEIGHT) kept.push(tick);
  }
  return kept;
}

/**
 * The ends of the time axis. A few very slow trials would flatten the rest, so they are left beyond it.
 * @param {number[]} times
 */
function timeRange(times) {
  // There may be too many to spread into arguments.
  const fastest = times.reduce((a, b) => Math.min(a, b));
  const slowest = times.reduce((a, b) => Math.max(a, b));
  const low = fastest / 1.3;
  const ceiling = Math.max(low * 20, times[0] * 1.5);
  const high = Math.max(Math.min(slowest * 1.15, ceiling), low * 2.5);
  return { low, high };
}

/**
 * The trials that were faster than all before them.
 * @param {TrialTime[]} points
 */
function recordsAmong(points) {
  const records = [];
  let least = Infinity;
  for (const point of points) {
    const [, time] = point;
    if (time >= least) continue;
    least = time;
    records.push(point);
  }
  return records;
}

/**
 * A dot for a measurement, and a diamond for an estimate.
 * @param {{ x: number, y: number, radius: number }} place
 * @param {TrialTime} point
 * @param {boolean} isEstimated
 * @param {string} remark
 */
function marker({ x, y, radius }, [number, time], isEstimated, remark) {
  const words = isEstimated ? `≈ ${formatTime(Number(time.toPrecision(2)))}, estimated` : formatTime(time);
  const attributes = { "data-trial": number, title: `Trial ${number}: ${words}${remark}. Click to open it.` };
  if (!isEstimated) return s("circle.wb-trial", { cx: x, cy: y, r: radius, ...attributes });
  const reach = radius + 1;
  const d = `M${x} ${y - reach}L${x + reach} ${y}L${x} ${y + reach}L${x - reach} ${y}Z`;
  return s("path.wb-trial.wb-diamond", { d, ...attributes });
}

/**
 * A marker for each trial, and a line for the best so far. A failed trial is a cross on the axis. A time that the
 * finalists' second timing overruled is a struck ring, which for a finalist is joined to the time that counts.
 * @param {TuningRun} run with at least one point
 * @param {{ width: number, height: number }} size
 */
export function trialsPlot(run, { width, height }) {
  const { points, first_times, failures, wanted, done, best, device, estimated } = run;
  const right = width - RIGHT_MARGIN;
  const bottom = Math.max(height - BOTTOM_MARGIN, 2 * TOP);
  const overruled = new Set(run.overruled);
  const counting = new Map(points);
  const { low, high } = timeRange([...points, ...first_times].map(([, time]) => time));
  const [lastTimed] = points[points.length - 1];
  const count = Math.max(wanted, done, lastTimed + 1);
  /** @param {number} number */
  const x = (number) => LEFT + ((number + 0.5) / count) * (right - LEFT);
  /** @param {number} time */
  function y(time) {
    const depth = Math.log(high / Math.min(time, high)) / Math.log(high / low);
    return TOP + depth * (bottom - TOP);
  }
  const radius = count > 300 ? 2 : 3;

  /**
   * @param {TrialTime} point
   * @param {string} remark
   */
  function struckRing([number, time], remark) {
    const ring = marker({ x: x(number), y: y(time), radius }, [number, time], false, remark);
    ring.classList.add("wb-overruled");
    return [ring, s("path.wb-strike", { d: `M${x(number) - radius - 2} ${y(time)}h${2 * radius + 4}` })];
  }

  const stairs = recordsAmong(points.filter(([number]) => !overruled.has(number))).map(([number, time], position) =>
    position === 0 ? `M${x(number)} ${y(time)}` : `H${x(number)}V${y(time)}`,
  );
  stairs.push(`H${x(Math.max(done - 1, lastTimed))}`);
  const crosses = failures.map((number) => `M${x(number) - 2.5} ${bottom - 2.5}l5 5m0 -5l-5 5`);
  const firstTimings = first_times.map(([number, time]) => [
    s("path.wb-strike", { d: `M${x(number)} ${y(time)}V${y(counting.get(number) ?? time)}` }),
    struckRing([number, time], " at first, overruled when it was timed again"),
  ]);
  const dots = points.map(([number, time]) => {
    if (overruled.has(number)) return struckRing([number, time], ", overruled when the finalists were timed again");
    const isBest = number === best?.number;
    const place = { x: x(number), y: y(time), radius: isBest ? 4.5 : radius };
    const dot = marker(place, [number, time], estimated, isBest ? ", the best" : "");
    dot.classList.toggle("wb-best", isBest);
    dot.classList.toggle("wb-beyond", !isBest && time > high);
    return dot;
  });
  const gridlines = spaced(timeTicks(low, high), y).map((time) => [
    s("path.wb-gridline", { d: `M${LEFT} ${y(time)}H${right}` }),
    text(LEFT - 6, y(time), formatTime(time), "end"),
  ]);
  const name = device.length > 48 ? `${device.slice(0, 47)}…` : device;
  const legend = first_times.length ? "; ⊖ overruled" : "";
  const caption = estimated ? `trial; ◇ estimated for ${name}, and not measured` : `trial, on the ${name}${legend}`;
  return drawing("Plot of the best time so far", { x: 0, y: 0, width, height }, [
    gridlines,
    s("path.wb-axis", { d: `M${LEFT} ${TOP}V${bottom}H${right}` }),
    roundTicks(count - 1, 8).map((number) => text(x(number), bottom + 11, number)),
    text(width / 2, bottom + 25, caption),
    s(estimated ? "path.wb-stairs.wb-dashed" : "path.wb-stairs", { d: stairs.join("") }),
    s("path.wb-failures", { d: crosses.join("") }),
    firstTimings,
    dots,
  ]);
}
