import { button, closest, fill, focus, h, hasFocus, iconButton, local, setAria, treeOf } from "../../common/dom.js";
import { onDrag } from "../../common/drag.js";
import { clamp } from "../../common/numbers.js";
import { s } from "../../common/svg.js";
import { LOOP_ROW, Viewport } from "./viewport.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Graph, Key } from "../../protocol.js" */

const ROW = "[data-key]";

/**
 * @param {Element} graph
 * @param {string} [selector]
 * @returns {SVGGElement[]}
 */
function rowsOf(graph, selector = ROW) {
  return [...graph.querySelectorAll("g")].filter((group) => group.matches(selector));
}

/** @param {Element} row */
function keyOf(row) {
  return row.getAttribute("data-key") ?? "";
}

/**
 * A bar on the left edge of a row's cell.
 * @param {SVGGElement} row
 */
function changeMark(row) {
  const [x, y, height] = ["x", "y", "height"].map((name) => row.firstElementChild?.getAttribute(name) ?? 0);
  return s("rect.wb-change-mark", { x, y, width: 3.5, height });
}

/** @param {Graph} graph */
function svgElement({ svg, changed }) {
  const holder = h("div", { innerHTML: svg });
  for (const row of rowsOf(holder)) {
    if (!changed.includes(keyOf(row))) continue;
    row.classList.add("wb-changed");
    row.append(changeMark(row));
  }
  return holder.firstElementChild;
}

/**
 * Let a loop's row follow the pointer, and call `drop` with the loop that it is released on.
 * @param {HTMLElement} canvas
 * @param {SVGGElement} row
 * @param {PointerEvent} press
 * @param {(onto: Element) => void} drop
 */
function dragLoop(canvas, row, press, drop) {
  const next = row.nextSibling;
  const startX = press.clientX + canvas.scrollLeft;
  const startY = press.clientY + canvas.scrollTop;
  /** @type {Element | null} */
  let onto = null;
  /** @param {PointerEvent} event */
  function follow(event) {
    // Past the canvas's edge it scrolls, so that a loop can go to one that is out of view.
    const { top, bottom } = canvas.getBoundingClientRect();
    canvas.scrollTop += (event.clientY - clamp(event.clientY, top, bottom)) / 2;
    const scale = row.getScreenCTM()?.a ?? 1;
    const x = (event.clientX + canvas.scrollLeft - startX) / scale;
    const y = (clamp(event.clientY, top, bottom) + canvas.scrollTop - startY) / scale;
    row.classList.add("wb-dragged");
    row.style.translate = `${x}px ${y}px`;
    if (row.nextSibling) row.parentNode?.append(row); // SVG paints the last on top
    onto?.classList.remove("wb-landing");
    const under = treeOf(canvas).elementFromPoint(event.clientX, event.clientY);
    onto = canvas.contains(under) ? closest(under, LOOP_ROW) : null;
    onto?.classList.add("wb-landing");
  }
  onDrag(canvas, press, follow, (released) => {
    row.classList.remove("wb-dragged");
    row.style.translate = "";
    row.parentNode?.insertBefore(row, next);
    onto?.classList.remove("wb-landing");
    if (released && onto) drop(onto);
  });
}

/**
 * The graph itself, with its mouse and its keys.
 * @param {Connection} widget
 */
function canvasElement(widget) {
  const canvas = h("div.wb-canvas", { role: "group", "aria-label": "Loops and blocks" });
  const zoom = new Viewport(widget, canvas);
  const isPreview = () => Boolean(widget.get("_advice").preview);
  /** @type {Key[]} */
  let picked = []; // ahead of Python's, so that a click shows at once
  /** @type {Graph | undefined} */
  let drawn;

  /** Returns the graph's one tab stop. The arrow keys reach the other rows. */
  function markPicked() {
    const rows = rowsOf(canvas);
    const stop = rows.find((row) => keyOf(row) === picked.at(-1)) ?? rows[0];
    for (const row of rows) {
      setAria(row, "pressed", picked.includes(keyOf(row)));
      row.tabIndex = row === stop ? 0 : -1;
    }
    return stop;
  }

  /**
   * @param {Key | undefined} key none for the background
   * @param {boolean} adds whether to keep what is picked already
   */
  function pick(key, adds) {
    if (!adds) picked = key ? [key] : [];
    else if (key && picked.includes(key)) picked = picked.filter((other) => other !== key);
    else if (key) picked = [...picked, key];
    markPicked();
    widget.send({ do: "pick", keys: picked });
  }

  /** @param {MouseEvent | KeyboardEvent} event */
  function activate(event) {
    const { key, kind, name = "" } = closest(event.target, ROW)?.dataset ?? {};
    if (kind === "fold" || kind === "open") widget.send({ do: "fold", name, folded: kind === "fold" });
    else if (kind === "unfold") widget.send({ do: "unit_loops", show: true });
    else if (!isPreview()) pick(key, event.shiftKey || event.ctrlKey || event.metaKey);
  }

  /**
   * @param {Element} row
   * @param {Element} onto
   */
  function moveLoop(row, onto) {
    if (isPreview() || row === onto) return;
    widget.send({ do: "move", stamp: widget.get("_editor").stamp, key: keyOf(row), onto: keyOf(onto) });
  }

  /**
   * Move the focus by a row, or with Alt the focused loop by a loop.
   * @param {KeyboardEvent} event
   * @param {number} by
   */
  function step(event, by) {
    const rows = rowsOf(canvas, event.altKey ? LOOP_ROW : ROW);
    const row = rows.find((candidate) => candidate === event.target);
    const neighbour = row && rows[rows.indexOf(row) + by];
    if (!neighbour) return;
    if (event.altKey) moveLoop(row, neighbour);
    else neighbour.focus();
  }

  canvas.onkeydown = (event) => {
    const by = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    const changeZoom = { "+": zoom.zoomIn, "=": zoom.zoomIn, "-": zoom.zoomOut, 0: zoom.fit, 1: zoom.reset }[event.key];
    if (by) step(event, by);
    else if (event.key === "Enter" || event.key === " ") activate(event);
    else if (changeZoom && !event.ctrlKey && !event.metaKey) changeZoom();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  canvas.addEventListener("pointerdown", (press) => {
    const row = closest(press.target, LOOP_ROW);
    if (!(row instanceof SVGGElement) || press.button || isPreview()) return;
    dragLoop(canvas, row, press, (onto) => moveLoop(row, onto));
  });
  canvas.onclick = activate;
  canvas.onmouseover = (event) => widget.point({ key: closest(event.target, ROW)?.dataset.key });
  canvas.onmouseleave = () => widget.point({});
  widget.onPoint(({ key }) => {
    for (const row of rowsOf(canvas)) row.classList.toggle("wb-pointed", keyOf(row) === key);
  });

  widget.watch(["_graph", "_editor"], () => {
    const graph = widget.get("_graph");
    const isNew = graph !== drawn;
    const hadFocus = hasFocus(canvas);
    if (isNew) {
      drawn = graph;
      fill(canvas, svgElement(graph));
      zoom.resize();
    }
    picked = widget.get("_editor").picked;
    const stop = markPicked();
    if (hadFocus && !hasFocus(canvas)) focus(stop);
    const pickedRows = picked.length && !isPreview() ? [stop] : [];
    const changedRows = isNew ? rowsOf(canvas, ".wb-changed") : [];
    zoom.reveal([...pickedRows, ...changedRows]);
  });
  widget.watch(["_graph", "_verdicts", "_advice"], () => {
    const { refusal, marked } = widget.get("_verdicts");
    const { hidden_in } = widget.get("_graph");
    const refused = refusal?.keys ?? [];
    const overLimit = isPreview() ? [] : marked.map((key) => hidden_in[key] ?? key);
    for (const row of rowsOf(canvas)) {
      row.classList.toggle("wb-refused", refused.includes(keyOf(row)));
      row.classList.toggle("wb-marked", overLimit.includes(keyOf(row)));
    }
  });
  return { canvas, zoom };
}

/**
 * What covers the legend during a preview.
 * @param {Connection} widget
 */
function bannerElement(widget) {
  const banner = h("div.wb-banner");
  widget.watch(["_advice"], () => {
    const { preview, step } = widget.get("_advice");
    widget.root.classList.toggle("wb-previewing", Boolean(preview));
    banner.hidden = !preview;
    if (!preview) return fill(banner);
    fill(
      banner,
      h("span", { title: preview }, h("strong", {}, "Preview: "), preview),
      button("wb-button.wb-primary", "Accept", () => widget.send({ do: "accept", title: preview, step })),
      button("wb-button", "Close", () => widget.send({ do: "preview", title: null })),
    );
  });
  return banner;
}

/**
 * @param {string} style
 * @param {string} mark
 * @param {string} meaning
 */
function legendEntry(style, mark, meaning) {
  return h("span", {}, h(`span.${style}`, {}, mark), ` ${meaning}`);
}

/** @param {Connection} widget */
export function graphPane(widget) {
  const { canvas, zoom } = canvasElement(widget);
  const units = h("input", { type: "checkbox" });
  units.onchange = () => widget.send({ do: "unit_loops", show: units.checked });
  const unitsLabel = h("label.wb-flag.wb-muted", {}, units, "unit loops");
  const foldAll = button("wb-quiet", "", () => widget.send({ do: "fold_all", folded: !widget.get("_graph").folded }));
  const scale = button("wb-quiet.wb-scale", "", zoom.reset, { title: "Back to the size for reading" });
  const fit = button("wb-quiet", "Fit", zoom.fit, { title: "Show the whole graph" });
  zoom.onScale = () => {
    scale.textContent = `${Math.round(100 * zoom.scale)}%`;
    setAria(fit, "pressed", zoom.zoom === "whole");
  };
  const zoomTools = [iconButton("−", "Zoom out", zoom.zoomOut), scale, iconButton("+", "Zoom in", zoom.zoomIn), fit];
  const tools = [unitsLabel, foldAll, zoomTools.map(local)];
  const markedEntry = legendEntry("wb-marked-key", "", "past a limit");
  const warpEntry = legendEntry("wb-warp", "→", "warp");
  const constantEntry = legendEntry("wb-number", "→", "constant");
  const legend = [
    markedEntry,
    legendEntry("wb-reduce", "Σ", "reduction"),
    legendEntry("wb-changed-key", "", "changed"),
    legendEntry("wb-muted", "→", "global"),
    legendEntry("wb-keyword", "→", "shared"),
    legendEntry("wb-good", "→", "local"),
    warpEntry,
    constantEntry,
    h("span", {}, "sizes as stored"),
  ];

  widget.watch(["_graph"], () => {
    const graph = widget.get("_graph");
    unitsLabel.hidden = !graph.unit_loops;
    units.checked = graph.show_unit_loops;
    warpEntry.hidden = !graph.has_warp_scope;
    constantEntry.hidden = !graph.has_constant_scope;
    foldAll.hidden = graph.nests < 2;
    foldAll.textContent = graph.folded ? "Unfold all" : "Fold all";
  });
  widget.watch(["_verdicts"], () => {
    markedEntry.hidden = !widget.get("_verdicts").marked.length;
  });
  return h(
    "section.wb-pane.wb-graph",
    { "aria-label": "Loop nest" },
    h("div.wb-head", {}, h("span.wb-title", {}, "Loop nest"), h("span.wb-tools", {}, tools)),
    canvas,
    h("div.wb-graph-foot", {}, h("div.wb-legend", {}, legend), bannerElement(widget)),
  );
}
