import { button, h } from "./dom.js";
import { counted, drawing, s, text } from "./svg.js";

const CELL = 44;
const PLAY_SECONDS = 9; // for the whole window, if each step can still be seen
const ARROW_KINDS = ["flow", "anti", "output", "reduction"];
const BENDS = { flow: 0, reduction: 0, anti: 0.16, output: -0.2 }; // two kinds may join the same points

/** An arrow between two dots. A long one bends, so as to pass the dots in between. */
function arrowElement({ kind, element, violated }, from, to, radius) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const length = Math.hypot(dx, dy) || 1;
  const long = length > 1.5 * CELL ? Math.min(0.22, (0.9 * CELL) / length) : 0;
  const bend = BENDS[kind] * Math.min(1, CELL / length) + (kind === "output" ? -long : long);
  const via = { x: from.x + dx / 2 + dy * bend, y: from.y + dy / 2 - dx * bend };
  function towardsVia({ x, y }, distance) {
    const share = distance / (Math.hypot(via.x - x, via.y - y) || 1);
    return { x: x + (via.x - x) * share, y: y + (via.y - y) * share };
  }
  const size = violated ? 10 : Math.min(6, length / 5);
  const [tail, tip, neck] = [towardsVia(from, radius + 1), towardsVia(to, radius + 1), towardsVia(to, radius + size)];
  const [wx, wy] = [(tip.y - neck.y) * 0.48, (neck.x - tip.x) * 0.48];
  const title = `${violated ? "Broken " : ""}${kind} dependence on ${element}: ${from.label} before ${to.label}`;
  return s(
    `g.wb-arrow.wb-${kind}.${violated ? "wb-violated" : ""}`,
    { title },
    s("path", { d: `M${tail.x} ${tail.y}Q${via.x} ${via.y} ${neck.x} ${neck.y}` }),
    s("polygon", { points: `${tip.x},${tip.y} ${neck.x + wx},${neck.y + wy} ${neck.x - wx},${neck.y - wy}` }),
  );
}

function frameOf({ points, x_ticks, y_ticks, x_label, y_label }) {
  const span = (values) => [Math.min(...values) * CELL, Math.max(...values) * CELL];
  const [left, right] = span([...points.map(({ x }) => x), ...x_ticks.map(([at]) => at)]);
  const [top, bottom] = span([...points.map(({ y }) => y), ...y_ticks.map(([at]) => at)]);
  const side = CELL * 0.72 + 7.5 * Math.max(0, ...y_ticks.map(([, words]) => words.length));
  const rise = y_ticks.length > 1 ? 0 : CELL * 0.4; // a single row's arrows arch over it
  const name = y_label && `${y_label} ↓`;
  const marks = [
    x_ticks.map(([at, words]) => text(at * CELL, top - CELL * 0.75 - rise, words)),
    y_ticks.map(([at, words]) => text(left - CELL * 0.68, at * CELL, words, "end")),
    text((left + right) / 2, top - CELL * 0.75 - rise - 16, `${x_label} →`, "middle", "wb-axis-name"),
    text(left - side - 4, (top + bottom) / 2, name, "end", "wb-axis-name"),
  ];
  const [x, y] = [left - side - 8 - 7.5 * name.length, top - CELL * 0.75 - rise - 26];
  return { marks, box: [x, y, right + CELL * 0.7 - x, bottom + CELL * 0.62 + rise - y] };
}

/** The slider and its play button. `show` gets a step, or `steps` for the whole. Nothing here goes to Python. */
function playerElement(steps, show) {
  const words = h("span.wb-what.wb-muted");
  const slider = h("input", { type: "range", min: 0, max: steps, "aria-label": "Execution step", "data-key": "slider" });
  let timer;
  function go(step) {
    slider.value = step;
    slider.setAttribute("aria-valuetext", (words.textContent = words.title = show(step)));
  }
  function pause() {
    timer = clearInterval(timer);
    play.textContent = "Play";
  }
  function tick() {
    go(Number(slider.value) + 1);
    if (Number(slider.value) === steps || !slider.isConnected) pause();
  }
  function toggle() {
    if (timer) return pause();
    if (Number(slider.value) === steps) go(0);
    play.textContent = "Pause";
    timer = setInterval(tick, Math.min(Math.max((1000 * PLAY_SECONDS) / steps, 60), 600));
  }
  const play = button("wb-button", "Play", toggle, { "data-key": "play" });
  slider.oninput = () => {
    pause();
    go(Number(slider.value));
  };
  go(steps);
  return h("div.wb-player", {}, play, slider, words);
}

/** Each run of a block is a dot, numbered and shaded by when it runs. `hidden` holds the kinds of arrow left out. */
export function iterationsElements(space, hidden) {
  const { steps, widest, blocks } = space;
  const points = space.points.map((point) => ({ ...point, x: point.x * CELL, y: point.y * CELL }));
  const crowded = new Set(space.points.map(({ x, y }) => `${Math.round(x)} ${Math.round(y)}`)).size < points.length;
  const radius = crowded ? 6 : 10.5;
  const broken = space.arrows.filter(({ violated }) => violated);
  const ends = new Set(broken.flatMap(({ source, sink }) => [source, sink]));
  const dots = points.map(({ x, y, step, label, block, runs }, position) => {
    const title = `${label}, at step ${step + 1}${runs > 1 ? `; it is computed ${runs} times` : ""}`;
    const corner = [radius, 2, radius / 1.7, 0][blocks.indexOf(block) % 4];
    return s(
      `g.wb-point.${ends.has(position) ? "wb-violated" : ""}`,
      { title, transform: `translate(${x} ${y})`, style: `--late: ${step / Math.max(steps - 1, 1)}` },
      s("rect", { x: -radius, y: -radius, width: 2 * radius, height: 2 * radius, rx: corner }),
      !crowded && text(0, 0.5, step + 1),
      runs > 1 && text(radius + 1, -radius, `×${runs}`, "start", "wb-runs"),
    );
  });
  const arrows = [...space.arrows.filter(({ violated }) => !violated), ...broken];
  const lines = arrows.map((arrow) => arrowElement(arrow, points[arrow.source], points[arrow.sink], radius));
  const outline = (segments) =>
    s("path.wb-tile", { d: segments.map(([a, b, c, d]) => `M${a * CELL} ${b * CELL}L${c * CELL} ${d * CELL}`).join("") });
  const { marks, box } = frameOf(space);
  const layers = [marks, space.tiles.map(outline), lines.slice(0, lines.length - broken.length), dots];
  const picture = drawing("Iteration space", box, [...layers, lines.slice(lines.length - broken.length)], 1.25);
  picture.classList.toggle("wb-refusing", broken.length > 0);

  function show(now) {
    const when = ({ step }) => (now === steps ? "" : step < now ? "done" : step === now ? "now" : "later");
    points.forEach((point, position) => (dots[position].dataset.when = when(point)));
    arrows.forEach(({ sink }, position) => (lines[position].dataset.when = when(points[sink])));
    if (now === steps) return `${counted(steps, "step")}${widest > 1 ? `, up to ${widest} at once` : ", one at a time"}`;
    const running = points.filter(({ step }) => step === now);
    return `${now + 1} of ${steps}: ${running.length > 1 ? `${running.length} at once` : (running[0]?.label ?? "")}`;
  }

  function kindChip(kind) {
    const mark = () => {
      chip.setAttribute("aria-pressed", !hidden.has(kind));
      picture.classList.toggle(`wb-without-${kind}`, hidden.has(kind));
    };
    const flip = () => mark(hidden.delete(kind) || hidden.add(kind));
    const chip = button(`wb-kind.wb-${kind}`, kind, flip, { title: `Show or hide ${kind} dependences`, "data-key": kind });
    mark();
    return chip;
  }
  const shape = (block, position) => h("span", {}, `${"●■▢◼"[position % 4]} ${block}`);
  const keys = [
    ARROW_KINDS.filter((kind) => arrows.some((arrow) => arrow.kind === kind && !arrow.violated)).map(kindChip),
    broken.length ? h("span.wb-kind.wb-violated", {}, "would be broken") : [],
    blocks.length > 1 ? blocks.map(shape) : [],
  ];
  const legend = h("div.wb-keys", {}, keys.flat());
  return [h("div.wb-figure-box", {}, picture, legend), playerElement(steps, show)];
}
