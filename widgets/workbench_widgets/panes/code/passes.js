import { button, h, iconButton, menu, muted, prose } from "../../common/dom.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Choice, Lowering, Markup } from "../../protocol.js" */
/** @import { Line } from "./lines.js" */

const SIGNS = { changed: "●", same: "○", refused: "✕" };
const EFFECTS = { changed: "", same: " (no change)", refused: " (refuses)" };
/** @type {Record<string, string>} */
const KINDS = { "+": "wb-pass-added", "-": "wb-pass-removed" };

/**
 * @param {Markup[]} texts
 * @param {Lowering} lowering
 * @returns {Line[]}
 */
export function diffLines(texts, { marks }) {
  return texts.map((text, at) => ({ text, gutter: marks[at].replace("-", "−"), keys: [], kind: KINDS[marks[at]] }));
}

/**
 * The bars over a pass's diff. Previous and next skip the passes that change nothing.
 * @param {Connection} widget
 * @param {Lowering} lowering
 */
export function passBars(widget, { passes, shown, marks, refusal }) {
  const here = passes.findIndex(({ name }) => name === shown);
  const { summary, effect } = passes[here];
  const last = passes[passes.length - 1];
  /** @param {string} name */
  const choose = (name) => widget.send({ do: "pass", name });

  /**
   * @param {string} symbol
   * @param {string} label
   * @param {Lowering["passes"]} candidates the nearest first
   */
  function stepButton(symbol, label, candidates) {
    const next = candidates.find((pass) => pass.effect !== "same");
    const element = iconButton(symbol, label, () => next && choose(next.name));
    element.disabled = !next;
    element.dataset.key = label;
    return element;
  }

  /** @type {Choice[]} */
  const options = passes.map((pass) => [pass.name, `${SIGNS[pass.effect]} ${pass.name}${EFFECTS[pass.effect]}`]);
  /** @param {string} mark */
  const count = (mark) => marks.split(mark).length - 1;
  const size = effect === "changed" && [
    h("span.wb-good", {}, `+${count("+")}`),
    h("span.wb-bad", {}, `−${count("-")}`),
  ];
  const toRefusal = refusal && effect !== "refused";
  const controls = h(
    "div.wb-code-bar",
    {},
    stepButton("‹", "Previous pass", passes.slice(0, here).reverse()),
    menu("Pass", options, shown, choose),
    stepButton("›", "Next pass", passes.slice(here + 1)),
    muted(refusal ? `pass ${here + 1}` : `${here + 1} of ${passes.length}`),
    size,
    toRefusal && button("wb-quiet.wb-refusal-link", "✕ refused later", () => choose(last.name), { title: refusal }),
  );
  const reason = h("p.wb-problem", { role: "note" }, h("strong", {}, "Lowering stops here. "), prose(refusal));
  return [controls, h("p.wb-pass-summary", {}, prose(summary)), effect === "refused" && reason];
}
