import { fill, fillTabs, h, menu, placeholder, working } from "./dom.js";
import { iterationsElements } from "./iterations.js";
import { banksElements, cacheElements, coalescingElements, footprintElements } from "./memory.js";

function dependencesElements({ rows, more }, bench) {
  if (!rows.length) return [placeholder("No dependences.", "The runs of these blocks may come in any order.")];
  const cell = (content, title = "") => h("td", { title }, content);
  function row({ kind, source, sink, buffer, vector, loops, carried_by, example }) {
    const point = () => bench.point({ key: carried_by && `loop:${carried_by}` });
    return h(
      "tr",
      { title: example, onmouseenter: point, onmouseleave: () => bench.point({}) },
      cell(h(`span.wb-kind.wb-${kind}`, {}, kind)),
      cell(h("code", {}, buffer)),
      cell(h("code", {}, `${source} → ${sink}`)),
      cell(h("code", {}, vector), `Over the loops ${loops}`),
      cell(carried_by ? h("code", {}, carried_by) : h("span.wb-muted", {}, "no loop")),
    );
  }
  const heads = ["kind", "on", "blocks", "distance", "carried by"].map((name) => h("th", {}, name));
  const table = h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, rows.map(row)));
  return [h("div.wb-dependences", {}, table, more && h("p.wb-muted", {}, `and ${more} more`))];
}

/** The pictures of the current step. Python works out only the one on show, and `show` tells it whether any is. */
export function picturesElement(bench) {
  const tabList = h("div.wb-tabs", { role: "tablist", "aria-label": "Pictures" });
  const options = h("div.wb-options");
  const panel = h("div.wb-picture", { role: "tabpanel" });
  const hiddenArrows = new Set();
  const painters = {
    iterations: (space) => iterationsElements(space, hiddenArrows),
    dependences: (list) => dependencesElements(list, bench),
    footprint: footprintElements,
    coalescing: coalescingElements,
    banks: banksElements,
    cache: cacheElements,
  };
  const element = h("div.wb-pictures", { hidden: true }, h("div.wb-subhead", {}, tabList), options, panel);
  let view = {};
  let drawn = {};

  function optionElement({ name, label, options, value }) {
    const control = menu(label, options, value, (chosen) => bench.send("picture_option", { name, value: chosen }));
    return h("label.wb-field", {}, h("span.wb-muted", {}, label), control);
  }

  function content({ kind, data, message }) {
    if (message) return placeholder("", message);
    const caption = h("p.wb-caption", {}, data.caption, " ", h("span.wb-muted", {}, data.window));
    return [...painters[kind](data, bench), caption];
  }

  function draw() {
    if (element.hidden) return;
    // Another view of this widget may have closed them.
    if (!view.open) bench.send("pictures", { open: true });
    const kinds = view.kinds.map(([kind]) => kind);
    const choose = (position) => bench.send("picture", { kind: kinds[position] });
    fillTabs(tabList, view.kinds.map(([, title]) => title), kinds.indexOf(view.kind), choose);
    // The last picture stays, dimmed, until the next is ready.
    panel.setAttribute("aria-busy", !view.picture);
    const picture = view.picture ?? (drawn.kind === view.kind ? drawn : { kind: view.kind });
    if (JSON.stringify(picture) === JSON.stringify(drawn)) return;
    drawn = picture;
    fill(options, picture.options?.map(optionElement));
    fill(panel, picture.options ? content(picture) : working("drawing"));
  }

  bench.watch(["_pictures"], (pictures) => draw((view = pictures)));
  function show(shown) {
    if (element.hidden !== shown) return;
    element.hidden = !shown;
    if (shown) draw();
    else bench.send("pictures", { open: false });
  }
  return { element, show };
}
