import { button, fill, h, iconButton, local, menu, muted, patch, problems, setAria } from "../../common/dom.js";
import { costsElements } from "./costs.js";
import { departuresList, latencyElements } from "./latency.js";
import { lightPoint, matrixElement } from "./matrices.js";
import { NumberLine } from "./number_line.js";
import { tradeOffElement } from "./trade_off.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Choice, Variant } from "../../protocol.js" */

/** A drag changes the points faster than Python answers, so one change is sent at a time, and then the latest. */
class PointEdits {
  #widget;
  #name = Math.random().toString(36).slice(2);
  #count = 0;
  #unanswered = "";
  /** @type {Map<number, string>} by axis */
  #waiting = new Map();

  /** @param {Connection} widget */
  constructor(widget) {
    this.#widget = widget;
  }

  /** Python's figures are of earlier points than those on the lines. */
  get isAhead() {
    return Boolean(this.#unanswered);
  }

  /**
   * @param {number} axis
   * @param {string} points
   */
  change(axis, points) {
    this.#waiting.set(axis, points);
    if (!this.#unanswered) this.#sendNext();
  }

  /** @param {string | undefined} edit the last that Python has taken in, or nothing once the view is closed */
  acknowledge(edit) {
    if (edit === undefined) this.#waiting.clear();
    else if (edit !== this.#unanswered) return;
    this.#unanswered = "";
    this.#sendNext();
  }

  #sendNext() {
    const [next] = this.#waiting;
    if (!next) return;
    const [axis, points] = next;
    this.#waiting.delete(axis);
    this.#unanswered = `${this.#name} ${++this.#count}`;
    this.#widget.send({ do: "winograd_points", axis, points, edit: this.#unanswered });
  }
}

/**
 * @param {(string | number)[]} values
 * @returns {Choice[]}
 */
function choices(values) {
  return values.map((value) => [String(value), String(value)]);
}

/**
 * @param {Connection} widget
 * @param {Variant} variant
 */
function settings(widget, { axes, can_link, dtype, dtypes }) {
  const tiles = axes.map(({ tile, tiles: offered }, axis) => {
    const label = axes.length > 1 ? ["Tile height", "Tile width"][axis] : "Tile";
    /** @param {string} value */
    const choose = (value) => widget.send({ do: "winograd_tile", axis, tile: Number(value) });
    return [axis > 0 && "×", menu(label, choices(offered), String(tile), choose)];
  });
  const apart = h("input", { type: "checkbox", checked: axes.length > 1, "data-key": "per axis" });
  apart.onchange = () => widget.send({ do: "winograd_link", linked: !apart.checked });
  return [
    h("span.wb-group", {}, muted("tile"), tiles),
    can_link && h("label.wb-flag", { title: "A tile and points for each axis" }, apart, "per axis"),
    menu("Type", choices(dtypes), dtype, (value) => widget.send({ do: "winograd_type", dtype: value })),
  ];
}

/** @param {Connection} widget */
function headElement(widget) {
  const title = h("span.wb-title");
  const controls = h("div.wb-variant-settings");
  const usual = button("wb-quiet", "Default points", () => widget.send({ do: "winograd_default" }));
  const reset = button("wb-quiet", "Reset", () => widget.send({ do: "winograd_reset" }), {
    title: "Go back to the variant that the workbench has",
  });
  const open = button("wb-button.wb-primary", "Open in the workbench", () =>
    widget.send({ do: "winograd_open", schedule: "replayed" }),
  );
  const close = iconButton("×", "Close the Winograd view", () => widget.send({ do: "winograd", open: false }));
  let drawn = "";

  widget.watch(["_variant"], () => {
    const variant = widget.get("_variant");
    if (!variant.title) return;
    title.textContent = variant.title;
    title.title = variant.layer;
    // Drawing them again would close a menu under the user's hand.
    const shown = JSON.stringify([variant.axes.map(({ tile }) => tile), variant.dtype, variant.can_link]);
    if (shown !== drawn) fill(controls, settings(widget, variant));
    drawn = shown;
    usual.disabled = variant.has_default_points;
    reset.disabled = variant.is_current && !variant.problem;
    open.disabled = variant.is_current || Boolean(variant.problem);
    open.title = variant.is_current
      ? "The workbench has this variant"
      : "Replay the current schedule on this variant, as a new branch of the history";
  });
  return h("div.wb-head", {}, title, controls, h("div.wb-tools", {}, usual, reset, open, close));
}

/** @param {Connection} widget */
function latencyCard(widget) {
  const source = muted();
  const measure = button("wb-quiet", "Measure", () => widget.send({ do: "winograd_measure" }));
  const body = h("div.wb-card-body");
  widget.watch(["_variant_latency"], () => {
    const latency = widget.get("_variant_latency");
    source.textContent = latency.source ?? "";
    source.title = latency.source ?? "";
    measure.hidden = !latency.can_measure;
    fill(body, latency.rows && latencyElements(widget, latency));
  });
  const heading = h("div.wb-card-head", {}, h("strong", {}, "Latency"), source, measure);
  return h("section.wb-winograd-card", { "aria-label": "Latency of the variant" }, heading, body);
}

/** @param {Connection} widget */
export function winogradPane(widget) {
  const edits = new PointEdits(widget);
  const lineBox = h("div.wb-points-lines");
  const trouble = h("div.wb-variant-problem");
  const matrices = h("div.wb-matrices", { role: "group", "aria-label": "Matrices", tabIndex: 0 });
  const costs = h("div.wb-card-body");
  const costsHeading = h("div.wb-card-head", {}, h("strong", {}, "Accuracy and operations"));
  const costsCard = h("section.wb-winograd-card", { "aria-label": "Accuracy and operations" }, costsHeading, costs);
  const cards = h("div.wb-winograd-cards", {}, costsCard, latencyCard(widget), tradeOffElement(widget));
  const figures = h("div.wb-winograd-figures", {}, trouble, matrices, cards);
  /** @type {number | null} */
  let lit = null;

  const lines = [0, 1].map((axis) => {
    /** @param {string} points */
    function change(points) {
      edits.change(axis, points);
      setAria(figures, "busy", true);
    }
    /** @param {number | null} position */
    function light(position) {
      lit = widget.get("_variant").active_axis === axis ? position : null;
      lightPoint(matrices, lit);
    }
    const line = new NumberLine(change, light);
    const activate = () => widget.get("_variant").active_axis !== axis && widget.send({ do: "winograd_axis", axis });
    line.element.addEventListener("focusin", activate);
    line.element.addEventListener("pointerdown", activate);
    return line;
  });

  const pane = h("section.wb-pane.wb-winograd", { "aria-label": "Winograd" }, headElement(widget), lineBox, figures);
  widget.watch(["_variant"], () => {
    const variant = widget.get("_variant");
    edits.acknowledge(variant.edit);
    setAria(figures, "busy", edits.isAhead);
    pane.hidden = !variant.title;
    if (!variant.title) return;
    const shown = lines.slice(0, variant.axes.length);
    patch(
      lineBox,
      shown.map(({ element }) => element),
    );
    for (const [axis, line] of shown.entries()) {
      if (!edits.isAhead) line.draw(variant.axes[axis]);
      line.element.classList.toggle("wb-active", shown.length > 1 && axis === variant.active_axis);
    }
    if (trouble.textContent !== variant.problem) fill(trouble, problems([variant.problem]));
    fill(matrices, variant.matrices.map(matrixElement));
    lightPoint(matrices, lit);
    // The last variant's stay, faded, until this one's come: an empty card would flash at each step of a drag.
    setAria(costs, "busy", variant.has_costs && !variant.costs);
    if (variant.costs || !variant.has_costs) fill(costs, variant.costs && costsElements(variant.costs));
  });
  return pane;
}

/**
 * The toolbar's button, which only a Winograd convolution has.
 * @param {Connection} widget
 */
export function winogradButton(widget) {
  const isOpen = () => Boolean(widget.get("_winograd").open);
  const opener = button("wb-button", "Winograd", () => widget.send({ do: "winograd", open: !isOpen() }), {
    title: "Try other tiles, points and types",
  });
  widget.watch(["_winograd"], () => {
    opener.hidden = widget.get("_winograd").open === undefined;
    setAria(opener, "expanded", isOpen());
  });
  return opener;
}

/**
 * Says what became of the schedule in the variant that has just been opened.
 * @param {Connection} widget
 */
export function openedVariantBar(widget) {
  const bar = h("div.wb-opened-variant", { role: "status", "aria-label": "Opened variant" });
  widget.watch(["_winograd"], () => {
    const { opened } = widget.get("_winograd");
    bar.hidden = !opened;
    if (!opened) return fill(bar);
    const words = [h("strong", {}, `Opened ${opened.title}. `), opened.summary, muted(" Undo goes back.")];
    const report = opened.departures.length
      ? local(
          h(
            "details",
            { open: opened.departures.some(({ adapted }) => !adapted) },
            h("summary", {}, words),
            departuresList(opened),
          ),
        )
      : h("p", {}, words);
    fill(
      bar,
      report,
      iconButton("×", "Dismiss", () => widget.send({ do: "winograd_dismiss" })),
    );
  });
  return bar;
}
