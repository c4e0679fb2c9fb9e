import { button, h, swatch } from "./dom.js";
import { counted, drawing, s, text } from "./svg.js";

const [CELL, RADIUS] = [44, 10];
const ROOM = { width: 500, height: 300 }; // a long axis is packed closer, so that its numbers can still be read
const PLAY_SECONDS = 9; // for the whole window, if each step can still be seen
const ARROW_KINDS = ["flow", "anti", "output", "reduction"];
const BENDS = { flow: 0, reduction: 0, anti: 0.16, output: -0.2 }; // two kinds may join the same points

/** An arrow between two dots. A long one bends, so as to pass the dots in between. */
function arrowElement({ kind, element, violated }, from, to, long) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const length = Math.hypot(dx, dy) || 1;
  const arch = long ? Math.min(0.3, (0.9 * CELL) / length) : 0;
  const bend = BENDS[kind] * Math.min(1, CELL / length) + (kind === "output" ? -arch : arch);
  const via = { x: from.x + dx / 2 + dy * bend, y: from.y + dy / 2 - dx * bend };
  function towardsVia({ x, y }, distance) {
    const share = distance / (Math.hypot(via.x - x, via.y - y) || 1);
    return { x: x + (via.x - x) * share, y: y + (via.y - y) * share };
  }
  const size = violated ? 10 : Math.min(6, length / 5);
  const [tail, tip, neck] = [towardsVia(from, RADIUS + 1), towardsVia(to, RADIUS + 1), towardsVia(to, RADIUS + size)];
  const [wx, wy] = [(tip.y - neck.y) * 0.48, (neck.x - tip.x) * 0.48];
  const title = `${violated ? "Broken " : ""}${kind} dependence on ${element}: ${from.label} before ${to.label}`;
  return s(
    `g.wb-arrow.wb-${kind}.${violated ? "wb-violated" : ""}`,
    { title },
    s("path", { d: `M${tail.x} ${tail.y}Q${via.x} ${via.y} ${neck.x} ${neck.y}` }),
    s("polygon", { points: `${tip.x},${tip.y} ${neck.x + wx},${neck.y + wy} ${neck.x - wx},${neck.y - wy}` }),
  );
}

/** The space in pixels. One that is far taller than wide is turned on its side. */
function laidOut(space) {
  const extent = (values) => Math.max(...values) - Math.min(...values) + 1;
  const cells = [space.points.map(({ x }) => x), space.points.map(({ y }) => y)].map(extent);
  const turned = cells[1] > Math.max(14, 1.6 * cells[0]);
  const inOrder = (pair) => (turned ? pair.toReversed() : pair);
  const [columns, rows] = inOrder(cells);
  const pitch = (room, count, most) => Math.min(Math.max(room / count, 29), most);
  const [dx, dy] = [pitch(ROOM.width, columns, rows > 8 ? 58 : CELL), pitch(ROOM.height, rows, CELL)];
  const place = (...pair) => inOrder(pair).map((value, axis) => value * [dx, dy][axis]);
  const [across, down] = inOrder([
    [space.x_label, space.x_ticks],
    [space.y_label, space.y_ticks],
  ]);
  return {
    points: space.points.map((point) => {
      const [x, y] = place(point.x, point.y);
      return { ...point, x, y };
    }),
    tiles: space.tiles.map((segments) => segments.map(([a, b, c, d]) => `M${place(a, b)}L${place(c, d)}`).join("")),
    across: { name: across[0], ticks: across[1].map(([at, words]) => [at * dx, words]), margin: dx / 2 },
    down: { name: down[0], ticks: down[1].map(([at, words]) => [at * dy, words]), margin: dy / 2 },
  };
}

function frameOf({ points, across, down }) {
  function span({ ticks, margin }, values) {
    const all = [...values, ...ticks.map(([at]) => at)];
    return [Math.min(...all) - margin, Math.max(...all) + margin];
  }
  const [left, right] = span(across, points.map(({ x }) => x));
  const [top, bottom] = span(down, points.map(({ y }) => y));
  const side = 12 + 7 * Math.max(0, ...down.ticks.map(([, words]) => words.length));
  const rise = down.ticks.length > 1 ? 9 : 24; // a single row's arrows arch over it
  const name = down.name && `${down.name} ↓`;
  const marks = [
    across.ticks.map(([at, words]) => text(at, top - rise, words)),
    down.ticks.map(([at, words]) => text(left - 6, at, words, "end")),
    text((left + right) / 2, top - rise - 15, across.name && `${across.name} →`, "middle", "wb-axis-name"),
    text(left - side, (top + bottom) / 2, name, "end", "wb-axis-name"),
  ];
  const [x, y] = [left - side - 7.5 * name.length, top - rise - 24];
  return { marks, box: [x, y, right + 8 - x, bottom + rise - 6 - y] };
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
  const layout = laidOut(space);
  const { points } = layout;
  const broken = space.arrows.filter(({ violated }) => violated);
  const ends = new Set(broken.flatMap(({ source, sink }) => [source, sink]));
  const dots = points.map(({ x, y, step, label, block, runs }, position) => {
    const title = `${label}, at step ${step + 1}${runs > 1 ? `; it is computed ${runs} times` : ""}`;
    const corner = [RADIUS, 2, RADIUS / 1.7, 0][blocks.indexOf(block) % 4];
    return s(
      `g.wb-point.${ends.has(position) ? "wb-violated" : ""}`,
      { title, transform: `translate(${x} ${y})`, style: `--late: ${step / Math.max(steps - 1, 1)}` },
      s("rect", { x: -RADIUS, y: -RADIUS, width: 2 * RADIUS, height: 2 * RADIUS, rx: corner }),
      text(0, 0.5, step + 1),
      runs > 1 && text(RADIUS + 1, -RADIUS, `×${runs}`, "start", "wb-runs"),
    );
  });
  const arrows = [...space.arrows.filter(({ violated }) => !violated), ...broken];
  const lines = arrows.map((arrow) => {
    const [from, to] = [space.points[arrow.source], space.points[arrow.sink]];
    const long = Math.hypot(to.x - from.x, to.y - from.y) > 1.5;
    return arrowElement(arrow, points[arrow.source], points[arrow.sink], long);
  });
  const { marks, box } = frameOf(layout);
  const tiles = layout.tiles.map((d) => s("path.wb-tile", { d }));
  const layers = [marks, tiles, lines.slice(0, lines.length - broken.length), dots];
  const picture = drawing("Iteration space", box, [...layers, lines.slice(lines.length - broken.length)], 1.25);
  picture.classList.toggle("wb-refusing", broken.length > 0);
  // Pointing at a dot picks its own arrows out of the crowd.
  picture.onpointerover = (event) => {
    const dot = dots.indexOf(event.target.closest(".wb-point"));
    arrows.forEach(({ source, sink }, at) => lines[at].classList.toggle("wb-faint", dot >= 0 && dot !== source && dot !== sink));
  };
  picture.onpointerleave = picture.onpointerover;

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
    tiles.length ? swatch("wb-tile", "a tile") : [],
  ];
  const legend = h("div.wb-keys", {}, keys.flat());
  return [h("div.wb-figure-box", {}, picture, legend), playerElement(steps, show)];
}
