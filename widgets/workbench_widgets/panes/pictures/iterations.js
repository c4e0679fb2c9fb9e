import { button, h, setAria } from "../../common/dom.js";
import { counted } from "../../common/numbers.js";
import { drawing, s, text } from "../../common/svg.js";
import { CELL, frameOf, layOut } from "./layout.js";
import { legend, swatch } from "./legend.js";
import { playerElement } from "./player.js";

/** @import { Arrow, DependenceKind, IterationSpace, Point } from "../../protocol.js" */

const RADIUS = 10;
/** @type {DependenceKind[]} */
const ARROW_KINDS = ["flow", "anti", "output", "reduction"];
const BENDS = { flow: 0, reduction: 0, anti: 0.16, output: -0.2 }; // two kinds may join the same points
// The blocks take these in turn.
const DOT_SHAPES = [
  { symbol: "●", corner: RADIUS },
  { symbol: "■", corner: 2 },
  { symbol: "▢", corner: RADIUS / 1.7 },
  { symbol: "◼", corner: 0 },
];

/**
 * An arrow between two dots, as a quadratic curve and a head.
 * @param {Arrow} arrow
 * @param {Point} from in pixels, as `to` is
 * @param {Point} to
 * @param {boolean} isLong then it arches, so as to pass the dots in between
 */
function arrowElement({ kind, element, violated }, from, to, isLong) {
  const dx = to.x - from.x;
  const dy = to.y - from.y;
  const length = Math.hypot(dx, dy) || 1;
  const arch = isLong ? Math.min(0.3, (0.9 * CELL) / length) : 0;
  const bend = BENDS[kind] * Math.min(1, CELL / length) + (kind === "output" ? -arch : arch);
  const control = { x: from.x + dx / 2 + dy * bend, y: from.y + dy / 2 - dx * bend };

  /**
   * @param {Point} dot
   * @param {number} distance
   */
  function towardsControl({ x, y }, distance) {
    const share = distance / (Math.hypot(control.x - x, control.y - y) || 1);
    return { x: x + (control.x - x) * share, y: y + (control.y - y) * share };
  }
  const headLength = violated ? 10 : Math.min(6, length / 5);
  const tail = towardsControl(from, RADIUS + 1);
  const tip = towardsControl(to, RADIUS + 1);
  const neck = towardsControl(to, RADIUS + headLength);
  const wing = { x: (tip.y - neck.y) * 0.48, y: (neck.x - tip.x) * 0.48 };
  const head = `${tip.x},${tip.y} ${neck.x + wing.x},${neck.y + wing.y} ${neck.x - wing.x},${neck.y - wing.y}`;
  const title = `${violated ? "Broken " : ""}${kind} dependence on ${element}: ${from.label} before ${to.label}`;
  const group = s(
    `g.wb-arrow.wb-${kind}`,
    { title },
    s("path", { d: `M${tail.x} ${tail.y}Q${control.x} ${control.y} ${neck.x} ${neck.y}` }),
    s("polygon", { points: head }),
  );
  group.classList.toggle("wb-violated", violated);
  return group;
}

/**
 * @param {IterationSpace} space
 * @param {Point} point in pixels
 */
function dotElement({ blocks, steps }, { x, y, step, label, block, runs }) {
  const { corner } = DOT_SHAPES[blocks.indexOf(block) % DOT_SHAPES.length];
  const repeats = runs > 1 ? `; it is computed ${runs} times` : "";
  const lateness = step / Math.max(steps - 1, 1);
  return s(
    "g.wb-point",
    {
      title: `${label}, at step ${step + 1}${repeats}`,
      transform: `translate(${x} ${y})`,
      style: `--late: ${lateness}`,
    },
    s("rect", { x: -RADIUS, y: -RADIUS, width: 2 * RADIUS, height: 2 * RADIUS, rx: corner }),
    text(0, 0.5, step + 1),
    runs > 1 && text(RADIUS + 1, -RADIUS, `×${runs}`, "start", "wb-runs"),
  );
}

/**
 * The legend's entry for a kind of arrow, which shows and hides those arrows.
 * @param {DependenceKind} kind
 * @param {Element} picture
 * @param {Set<DependenceKind>} hidden
 */
function kindChip(kind, picture, hidden) {
  const properties = { title: `Show or hide ${kind} dependences`, "data-key": kind };
  const chip = button(`wb-kind.wb-${kind}`, kind, flip, properties);
  function mark() {
    setAria(chip, "pressed", !hidden.has(kind));
    picture.classList.toggle(`wb-without-${kind}`, hidden.has(kind));
  }
  function flip() {
    if (hidden.has(kind)) hidden.delete(kind);
    else hidden.add(kind);
    mark();
  }
  mark();
  return chip;
}

/**
 * @param {IterationSpace} space
 * @param {Element} picture
 * @param {Set<DependenceKind>} hidden
 */
function legendElement({ arrows, blocks, tiles }, picture, hidden) {
  const kinds = ARROW_KINDS.filter((kind) => arrows.some((arrow) => arrow.kind === kind && !arrow.violated));
  const shapes = blocks.map((block, at) => h("span", {}, `${DOT_SHAPES[at % DOT_SHAPES.length].symbol} ${block}`));
  return legend(
    kinds.map((kind) => kindChip(kind, picture, hidden)),
    arrows.some(({ violated }) => violated) && h("span.wb-kind.wb-violated", {}, "would be broken"),
    blocks.length > 1 && shapes,
    tiles.length > 0 && swatch("wb-tile", "a tile"),
  );
}

/**
 * What the player says at the step `now`.
 * @param {IterationSpace} space
 * @param {number} now
 */
function describeStep({ points, steps, widest }, now) {
  if (now === steps) {
    const parallelism = widest > 1 ? `up to ${widest} at once` : "one at a time";
    return `${counted(steps, "step")}, ${parallelism}`;
  }
  const running = points.filter(({ step }) => step === now);
  const what = running.length > 1 ? `${running.length} at once` : (running[0]?.label ?? "");
  return `${now + 1} of ${steps}: ${what}`;
}

/**
 * Each run of a block is a dot, numbered and shaded by when it runs.
 * @param {IterationSpace} space
 * @param {Set<DependenceKind>} hidden the kinds of arrow left out, which outlive the picture
 */
export function iterationsElements(space, hidden) {
  const layout = layOut(space);
  const { points } = layout;
  const dots = points.map((point) => dotElement(space, point));
  const arrows = space.arrows.map((arrow) => {
    const from = space.points[arrow.source];
    const to = space.points[arrow.sink];
    const isLong = Math.hypot(to.x - from.x, to.y - from.y) > 1.5; // in cells
    return { ...arrow, line: arrowElement(arrow, points[arrow.source], points[arrow.sink], isLong) };
  });
  const kept = arrows.filter(({ violated }) => !violated);
  const broken = arrows.filter(({ violated }) => violated);
  for (const { source, sink } of broken) {
    dots[source].classList.add("wb-violated");
    dots[sink].classList.add("wb-violated");
  }

  const { marks, box } = frameOf(layout);
  const tiles = layout.tiles.map((d) => s("path.wb-tile", { d }));
  const layers = [marks, tiles, kept.map(({ line }) => line), dots, broken.map(({ line }) => line)];
  const picture = drawing("Iteration space", box, layers, 1.25);
  picture.classList.toggle("wb-refusing", broken.length > 0);

  /**
   * Pointing at a dot picks its own arrows out of the crowd.
   * @param {PointerEvent} event
   */
  function fadeOthers({ target }) {
    const pointed = dots.findIndex((dot) => target instanceof Node && dot.contains(target));
    for (const { source, sink, line } of arrows) {
      line.classList.toggle("wb-faint", pointed >= 0 && pointed !== source && pointed !== sink);
    }
  }
  picture.onpointerover = fadeOthers;
  picture.onpointerleave = fadeOthers;

  /** @param {number} now */
  function show(now) {
    /** @param {Point} point */
    function when({ step }) {
      if (now === space.steps) return "";
      if (step === now) return "now";
      return step < now ? "done" : "later";
    }
    for (const [position, dot] of dots.entries()) dot.dataset.when = when(points[position]);
    for (const { sink, line } of arrows) line.dataset.when = when(points[sink]);
    return describeStep(space, now);
  }

  const figure = h("div.wb-figure-box", {}, picture, legendElement(space, picture, hidden));
  return [figure, playerElement(space.steps, show)];
}
