import { button, fill, fillTabs, h, placeholder, prose, working } from "./dom.js";
import { knobsElement } from "./knobs.js";
import { sketchesElement } from "./sketches.js";

const WHAT_NEXT = "To try other factors, press Tune, or go to a step in the history and press Change.";

function suggestionElements(bench, { step, suggestions, preview }) {
  function item({ title, reason }, position) {
    const previewed = title === preview;
    const toggle = () => bench.send("preview", { title: previewed ? null : title });
    const accept = () => bench.send("accept", { title, step });
    return h(
      "div.wb-suggestion",
      { role: "group", "aria-label": title, "aria-current": previewed },
      h("div", {}, h("strong", {}, title), h("p.wb-muted", {}, prose(reason))),
      h(
        "span.wb-group",
        {},
        button("wb-button", "Preview", toggle, { "aria-pressed": previewed, "data-key": `preview ${position}` }),
        button(`wb-button${position ? "" : ".wb-primary"}`, "Accept", accept, { "data-key": `accept ${position}` }),
      ),
    );
  }
  if (!suggestions) return working("looking for the next step");
  return suggestions.length ? suggestions.map(item) : placeholder("Nothing more to suggest.", WHAT_NEXT);
}

/** Where the next step can come from: a suggestion, a sketch of the design space, or a knob. */
export function advicePane(bench) {
  const list = h("div.wb-scroll");
  const tabList = h("div.wb-tabs", { role: "tablist", "aria-label": "Sources of steps" });
  let state;
  let chosen;
  let drawn;
  // Accepting replaces the list, and the keyboard should land on the next one.
  let resume = false;

  function draw() {
    const { advice, space, knobs } = state;
    const tabs = {
      ...(knobs.knobs && { Knobs: [knobs, knobsElement, false] }),
      Suggestions: [advice, suggestionElements, !advice.suggestions],
      "Design space": [space, sketchesElement, !space.count && !space.message],
    };
    const titles = Object.keys(tabs);
    chosen ??= space.given ? "Design space" : titles[0];
    fillTabs(tabList, titles, titles.indexOf(chosen), (position) => {
      chosen = titles[position];
      list.scrollTop = 0;
      draw();
    });
    if (chosen === "Design space") bench.want("sketches", space.stamp);
    const [shown, elements, busy] = tabs[chosen];
    if (shown === drawn) return;
    drawn = shown;
    resume = list.contains(document.activeElement) || (resume && document.activeElement === document.body);
    list.setAttribute("aria-busy", busy);
    list.classList.toggle("wb-grows", chosen === "Knobs");
    fill(list, elements(bench, shown));
    if (resume && !list.contains(document.activeElement)) {
      list.querySelector(".wb-primary")?.focus({ preventScroll: true });
    }
  }

  bench.watch(["_advice", "_sketches", "_knobs"], (advice, space, knobs) => {
    state = { advice, space, knobs };
    draw();
  });
  const head = h("div.wb-head", {}, tabList);
  return h("section.wb-pane.wb-advice", { "aria-label": "Suggestions" }, head, h("div.wb-fill", {}, list));
}
