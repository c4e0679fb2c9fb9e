import { button, fill, h, iconButton, reveal } from "./dom.js";
import { s } from "./svg.js";
import { onDrag, viewport } from "./viewport.js";

const LEGEND = [
  ["wb-reduce", "Σ", "reduction"],
  ["wb-changed-key", "", "changed"],
  ["wb-muted", "→", "global"],
  ["wb-keyword", "→", "shared"],
  ["wb-good", "→", "local"],
  ["wb-warp", "→", "warp"],
];

/** A bar on the left edge of a row's cell. */
function changeMark(row) {
  const corners = [...row.querySelector("polygon").points];
  const [xs, ys] = [corners.map(({ x }) => x), corners.map(({ y }) => y)];
  return s("rect", { x: Math.min(...xs), y: Math.min(...ys), width: 3.5, height: Math.max(...ys) - Math.min(...ys) });
}

export function graphPane(bench) {
  const canvas = h("div.wb-canvas", { role: "group", "aria-label": "Loops and blocks" });
  const resize = viewport(bench, canvas);
  const banner = h("div.wb-banner");
  const units = h("input", { type: "checkbox", onchange: () => bench.send("unit_loops", { show: units.checked }) });
  const unitsLabel = h("label.wb-flag.wb-muted", {}, units, "unit loops");
  const foldAll = button("wb-quiet", "", () => bench.send("fold_all", { folded: !graph.folded }));
  const widen = iconButton("↔", "Use the full width", () => {
    widen.setAttribute("aria-pressed", bench.root.classList.toggle("wb-wide"));
  });
  const legend = LEGEND.map(([style, mark, meaning]) => h("span", {}, h(`span.${style}`, {}, mark), ` ${meaning}`));
  const rows = () => [...canvas.querySelectorAll("[data-key]")];
  const loopAt = (element) => (canvas.contains(element) && element.closest('[data-key^="loop:"]')) || null;
  let graph = {};
  let editor = {};
  let picked = [];
  let previewing = false;

  function markPicked() {
    const all = rows();
    // One tab stop for the whole graph; the arrow keys do the rest.
    const stop = all.find((row) => row.dataset.key === picked.at(-1)) ?? all[0];
    for (const row of all) {
      row.setAttribute("aria-pressed", picked.includes(row.dataset.key));
      row.setAttribute("tabindex", row === stop ? 0 : -1);
    }
    return stop;
  }

  function pick(event) {
    const key = event.target.closest("[data-key]")?.dataset.key;
    const [, action, name] = key?.match(/^(fold|open):(.*)$/s) ?? [];
    if (action) return bench.send("fold", { name, folded: action === "fold" });
    if (key === "unfold") return bench.send("unit_loops", { show: true });
    if (previewing) return;
    if (event.shiftKey || event.ctrlKey || event.metaKey) {
      if (key) picked = picked.includes(key) ? picked.filter((other) => other !== key) : [...picked, key];
    } else picked = key ? [key] : [];
    markPicked();
    bench.send("pick", { keys: picked });
  }

  function moveLoop(row, onto) {
    if (previewing || !row || !onto || row === onto) return;
    bench.send("move", { stamp: editor.stamp, key: row.dataset.key, onto: onto.dataset.key });
  }

  canvas.addEventListener("pointerdown", (press) => {
    const row = loopAt(press.target);
    if (!row || press.button || previewing) return;
    let onto = null;
    function drag(event) {
      const scale = row.getScreenCTM().a;
      row.classList.add("wb-dragged");
      row.style.translate = `${(event.clientX - press.clientX) / scale}px ${(event.clientY - press.clientY) / scale}px`;
      row.parentNode.append(row);
      onto?.classList.remove("wb-landing");
      onto = loopAt(document.elementFromPoint(event.clientX, event.clientY));
      onto?.classList.add("wb-landing");
    }
    const next = row.nextSibling;
    onDrag(canvas, press, drag, (dropped) => {
      row.classList.remove("wb-dragged");
      row.style.translate = "";
      row.parentNode.insertBefore(row, next);
      onto?.classList.remove("wb-landing");
      if (dropped) moveLoop(row, onto);
    });
  });
  canvas.onclick = pick;
  canvas.onmouseover = (event) => bench.point({ key: event.target.closest("[data-key]")?.dataset.key });
  canvas.onmouseleave = () => bench.point({});
  bench.onPoint(({ key }) => rows().forEach((row) => row.classList.toggle("wb-pointed", row.dataset.key === key)));
  canvas.onkeydown = (event) => {
    const move = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    const zoom = { "+": 1.25, "=": 1.25, "-": 0.8, 0: 0 }[event.key];
    if (move && event.altKey) {
      const loops = rows().filter(loopAt);
      moveLoop(loopAt(event.target), loops[loops.indexOf(event.target) + move]);
    } else if (move) rows()[rows().indexOf(event.target) + move]?.focus();
    else if (event.key === "Enter" || event.key === " ") pick(event);
    else if (zoom !== undefined && !event.ctrlKey && !event.metaKey) resize(zoom);
    else return;
    event.preventDefault();
    event.stopPropagation();
  };

  function drawGraph() {
    const svg = h("div", { innerHTML: graph.svg }).firstElementChild;
    for (const row of svg.querySelectorAll("[data-key]")) {
      row.setAttribute("tabindex", -1);
      if (!graph.changed.includes(row.dataset.key)) continue;
      row.classList.add("wb-changed");
      row.append(changeMark(row));
    }
    const focused = canvas.contains(document.activeElement);
    fill(canvas, svg);
    resize();
    unitsLabel.hidden = !graph.unit_loops;
    units.checked = graph.show_unit_loops;
    legend.at(-1).hidden = !graph.has_warp_scope;
    foldAll.hidden = graph.nests < 2;
    foldAll.textContent = graph.folded ? "Unfold all" : "Fold all";
    return focused && !canvas.contains(document.activeElement);
  }

  bench.watch(["_graph", "_editor"], (newGraph, newEditor) => {
    const redrawn = newGraph !== graph;
    [graph, editor] = [newGraph, newEditor];
    const lostFocus = redrawn && drawGraph();
    picked = editor.picked;
    const stop = markPicked();
    if (lostFocus) stop.focus({ preventScroll: true });
    const subject = picked.length ? stop : redrawn && canvas.querySelector(".wb-changed");
    if (subject) reveal(canvas, subject, 80);
  });
  bench.watch(["_graph", "_verdicts"], (_, { refusal }) => {
    for (const row of rows()) row.classList.toggle("wb-refused", Boolean(refusal?.keys.includes(row.dataset.key)));
  });
  bench.watch(["_advice"], ({ preview, step }) => {
    previewing = Boolean(preview);
    bench.root.classList.toggle("wb-previewing", previewing);
    banner.hidden = !previewing;
    fill(
      banner,
      h("span", { title: preview }, h("strong", {}, "Preview: "), preview),
      button("wb-button.wb-primary", "Accept", () => bench.send("accept", { title: preview, step })),
      button("wb-button", "Close", () => bench.send("preview", { title: null })),
    );
  });

  const tools = [
    unitsLabel,
    foldAll,
    iconButton("−", "Zoom out", () => resize(0.8)),
    iconButton("+", "Zoom in", () => resize(1.25)),
    button("wb-quiet", "Fit", () => resize(0)),
    widen,
  ];
  return h(
    "section.wb-pane.wb-graph",
    { "aria-label": "Loop nest" },
    h("div.wb-head", {}, h("span.wb-title", {}, "Loop nest"), h("span.wb-tools", {}, tools)),
    banner,
    canvas,
    h("div.wb-legend", {}, legend, h("span", {}, "sizes as stored")),
  );
}
