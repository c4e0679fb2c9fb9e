import {
  button,
  fill,
  fillTabs,
  focus,
  focused,
  h,
  hasFocus,
  placeholder,
  problems,
  prose,
  setAria,
  tabListElement,
  working,
} from "../../common/dom.js";
import { estimated } from "../../common/estimates.js";
import { once } from "../../forms/once.js";
import { knobPanel } from "../knobs/knobs.js";
import { sketchesElement } from "../sketches/sketches.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Child } from "../../common/types.js" */
/** @import { Advice } from "../../protocol.js" */

/** @typedef {{ title: string, view: object, isBusy: boolean, content: () => Child }} Tab */

const KNOBS = "Knobs";
const DESIGN_SPACE = "Design space";
const WHAT_NEXT = "To try other factors, press Tune, or go to a step in the history and press Change.";

/**
 * @param {Connection} widget
 * @param {Advice} advice
 */
function suggestionElements(widget, { step, suggestions, preview }) {
  if (!suggestions) return working("looking for the next step");
  if (!suggestions.length) return placeholder("Nothing more to suggest.", WHAT_NEXT);
  return suggestions.map(({ title, reason, gain }, position) => {
    const previewed = title === preview;
    const toggle = () => widget.send({ do: "preview", title: previewed ? null : title });
    const accept = once(() => widget.send({ do: "accept", title, step }));
    const acceptStyle = position === 0 ? "wb-button.wb-primary" : "wb-button";
    const buttons = [
      button("wb-button", "Preview", toggle, { "aria-pressed": previewed, "data-key": `preview ${position}` }),
      button(acceptStyle, "Accept", accept, { "data-key": `accept ${position}` }),
    ];
    const expected = gain && [estimated(gain, "A quick estimate for the chosen card, and not a measurement"), " "];
    return h(
      "div.wb-suggestion",
      { role: "group", "aria-label": title, "aria-current": previewed },
      h("strong", {}, title),
      h("span.wb-group", {}, buttons),
      h("p.wb-muted", {}, expected, prose(reason)),
    );
  });
}

/** @param {Connection} widget */
function tabsOf(widget) {
  const knobs = widget.get("_knobs");
  const advice = widget.get("_advice");
  const space = widget.get("_sketches");
  /** @type {Tab[]} */
  const tabs = [];
  if (knobs.knobs) tabs.push({ title: KNOBS, view: knobs, isBusy: false, content: () => knobPanel(widget, knobs) });
  tabs.push({
    title: "Suggestions",
    view: advice,
    isBusy: !advice.suggestions,
    content: () => [problems(advice.problems), suggestionElements(widget, advice)],
  });
  tabs.push({
    title: DESIGN_SPACE,
    view: space,
    isBusy: "message" in space && !space.message,
    content: () => sketchesElement(widget, space),
  });
  return tabs;
}

/**
 * Where the next step can come from: a suggestion, a sketch of the design space, or a knob.
 * @param {Connection} widget
 */
export function advicePane(widget) {
  const list = h("div.wb-scroll");
  const tabList = tabListElement("Sources of steps");
  const head = h("div.wb-head", {}, tabList);
  const pane = h("section.wb-pane.wb-advice", { "aria-label": "Suggestions" }, head, h("div.wb-fill", {}, list));
  let chosen = widget.get("_sketches").given ? DESIGN_SPACE : tabsOf(widget)[0].title;
  /** @type {object | undefined} */
  let drawn;
  // Accepting replaces the list, and the keyboard should land on the next one.
  let wantsFocus = false;

  function draw() {
    const tabs = tabsOf(widget);
    const titles = tabs.map(({ title }) => title);
    const active = titles.indexOf(chosen);
    fillTabs(tabList, titles, active, (position) => {
      chosen = titles[position];
      list.scrollTop = 0;
      draw();
    });
    if (chosen === DESIGN_SPACE) widget.want("sketches", widget.get("_sketches").stamp);
    const tab = tabs[active];
    if (tab.view === drawn) return;
    drawn = tab.view;
    wantsFocus = hasFocus(list) || (wantsFocus && focused(pane) === pane);
    setAria(list, "busy", tab.isBusy);
    fill(list, tab.content());
    if (wantsFocus && !hasFocus(list)) focus(list.querySelector(".wb-primary"));
  }

  widget.watch(["_advice", "_sketches", "_knobs"], draw);
  return pane;
}
