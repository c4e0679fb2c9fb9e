import { button, fill, fillOptions, h, iconButton } from "../../common/dom.js";
import { counted } from "../../common/numbers.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Choice, EarlierHistory } from "../../protocol.js" */

/** @param {number} seconds */
function whenSaved(seconds) {
  const date = new Date(seconds * 1000);
  const time = date.toLocaleTimeString([], { timeStyle: "short" });
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? "today" : date.toLocaleDateString([], { dateStyle: "medium" });
  return `${day} ${time}`;
}

/**
 * @param {EarlierHistory} history
 * @returns {Choice}
 */
function optionOf({ file, saved_at, steps, names, last }) {
  const adds = [];
  if (steps) adds.push(counted(steps, "step"));
  if (names) adds.push(counted(names, "name"));
  return [file, `${adds.join(" and ")} from ${whenSaved(saved_at)}, left at ${last}`];
}

/**
 * The offer to restore a history that an earlier run of the cell has left.
 * @param {Connection} widget
 */
export function earlierPane(widget) {
  const bar = h("div.wb-earlier", { role: "region", "aria-label": "Earlier work" });
  const choice = h("select", { "aria-label": "Earlier history" });
  let wasClosed = false;

  widget.watch(["_earlier"], () => {
    const { histories, open } = widget.get("_earlier");
    wasClosed ||= !open;
    bar.hidden = !open || !histories.length;
    if (bar.hidden) return fill(bar);
    const options = histories.map(optionOf);
    fillOptions(choice, options, choice.value);
    const [, newest] = options[0];
    const restore = button("wb-button.wb-primary", "Restore", () => widget.send({ do: "restore", file: choice.value }));
    restore.title = "Add those steps to this history, and go to where they were left";
    fill(
      bar,
      h("strong", {}, "Earlier work:"),
      options.length > 1 ? choice : h("span.wb-what", { title: newest }, newest),
      restore,
      iconButton("×", "Not now", () => widget.send({ do: "offer_earlier", open: false })),
    );
    // The button that opens it again has gone.
    if (wasClosed) restore.focus();
    wasClosed = false;
  });
  return bar;
}
