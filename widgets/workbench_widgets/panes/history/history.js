import { button, fill, focus, h, hasFocus, setAria } from "../../common/dom.js";
import { counted } from "../../common/numbers.js";
import { formElement, refusalElement } from "../../forms/fields.js";
import { treeElement } from "./tree.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Stamp } from "../../protocol.js" */

/** @param {Connection} widget */
function nameField(widget) {
  const input = h("input.wb-rename", {
    type: "text",
    maxLength: 80,
    placeholder: "Name this step",
    "aria-label": "Name of this step",
  });
  input.onchange = () => widget.send({ do: "rename", step: Number(input.dataset.step), name: input.value });
  widget.watch(["_node"], () => {
    const { number, name } = widget.get("_node");
    const isBeingTyped = hasFocus(input) && input.dataset.step === String(number);
    if (!isBeingTyped) input.value = name;
    input.dataset.step = String(number);
  });
  return input;
}

/**
 * The drawer in which the current step is given other arguments, and the button that opens it.
 * @param {Connection} widget
 */
function changeElements(widget) {
  const controls = h("div");
  const answer = h("div");
  const drawer = h("div.wb-body.wb-drawer", { hidden: true }, controls, answer);
  /** @type {Stamp | null} */
  let changing = null; // the state whose form is open
  const change = button("wb-quiet", "Change…", () => (changing ? close() : open()));

  function close() {
    changing = null;
    drawer.hidden = true;
    setAria(change, "pressed", false);
    fill(controls);
  }

  function open() {
    const { stamp, form, later, number } = widget.get("_node");
    if (!form) return;
    changing = stamp;
    drawer.hidden = false;
    setAria(change, "pressed", true);
    const action = later ? `Replay ${counted(later, "later step")}` : "Change";
    const cancel = button("wb-button", "Cancel", close);
    const element = formElement(form, action, (values) => widget.send({ do: "revise", stamp, values }), cancel);
    element.prepend(h("strong", {}, `Step ${number}: ${form.name}`));
    fill(controls, element);
    focus(element.querySelector("input, select, button"));
  }

  widget.watch(["_node"], () => {
    const { stamp, form } = widget.get("_node");
    if (changing !== stamp) close();
    change.disabled = !form;
    change.title = form
      ? "Take this step with other arguments, and replay those after it"
      : "This step has no arguments to change. Open a group to reach the steps in it.";
  });
  widget.watch(["_verdicts"], () => {
    const { refusal } = widget.get("_verdicts");
    /** @param {string} title */
    const fix = (title) => widget.send({ do: "fix", stamp: widget.get("_node").stamp, title });
    fill(answer, refusal?.primitive === "revise" && refusalElement("The change", refusal, fix));
  });
  return { change, drawer };
}

/**
 * @param {Connection} widget
 * @param {HTMLElement} offer of earlier work
 */
export function historyPane(widget, offer) {
  const { change, drawer } = changeElements(widget);

  const compare = button("wb-quiet", "Compare", () => {
    const { base, number } = widget.get("_node");
    widget.send({ do: "compare", step: base === null ? number : null });
  });
  compare.title = "Keep this step as the base, then go to another. Shift-click a step to compare it with this one.";
  widget.watch(["_node"], () => setAria(compare, "pressed", widget.get("_node").base !== null));

  const earlier = button("wb-quiet", "Earlier…", () => widget.send({ do: "offer_earlier", open: true }));
  earlier.title = "Restore a history that an earlier run has left";
  widget.watch(["_earlier"], () => {
    const { histories, open } = widget.get("_earlier");
    earlier.hidden = open || !histories.length;
  });

  const savedIn = h("span.wb-muted.wb-file");
  widget.watch(["_toolbar"], () => {
    const { file, file_path } = widget.get("_toolbar");
    fill(savedIn, file && ["saved", h("span.wb-where", {}, ` in ${file}`)]);
    savedIn.title = file_path;
  });

  const tools = h("span.wb-tools", {}, nameField(widget), change, compare, earlier);
  const head = h("div.wb-head", {}, h("span.wb-title", {}, "History"), savedIn, tools);
  const body = h("div.wb-fill", {}, treeElement(widget));
  return h("section.wb-pane.wb-history", { "aria-label": "History" }, head, body, drawer, offer);
}
