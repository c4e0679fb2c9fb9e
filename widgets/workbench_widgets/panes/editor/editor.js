import { fill, fillTabs, h, muted, prose, setAria, tabListElement } from "../../common/dom.js";
import { formElement, refusalElement } from "../../forms/fields.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Form, FormVerdict } from "../../protocol.js" */

const HOW_TO_PICK =
  "Click a loop or a block in the graph to see its primitives. Shift-click picks several loops, to fuse them. " +
  "Drag a loop onto another to reorder.";
const NO_PRIMITIVE = "No primitive takes these together. Pick one block, or only loops.";

/**
 * @param {Form} form
 * @param {string | undefined} reason why it would be refused
 */
function helpElement({ summary, use, sketch, details }, reason) {
  return h(
    "div.wb-help",
    {},
    reason && h("p", {}, h("strong.wb-bad", {}, "⊘ "), prose(reason)),
    h("p", {}, prose(summary), " ", use, " ", muted(prose(details))),
    sketch && h("pre", {}, sketch),
  );
}

/**
 * Grey a tab, a chip or an option, with the reason on hover. It can still be tried, to see the counter-example.
 * @param {HTMLElement} element
 * @param {string} [reason]
 */
function grey(element, reason = "") {
  element.classList.toggle("wb-greyed", Boolean(reason));
  element.title = reason;
}

/**
 * Grey the refused options of a form's drop-down. If the user has not `touched` the form, move off a refused one.
 * @param {HTMLElement} controls
 * @param {Form} form
 * @param {FormVerdict} verdict
 * @param {boolean} touched
 */
function greyOptions(controls, form, { field, options: reasons }, touched) {
  const place = controls.querySelector(`[data-field="${field}"]`);
  const select = place?.querySelector("select");
  if (!place || !select) return;
  const chips = place.querySelectorAll("button");
  for (const choice of [...select.options, ...chips]) grey(choice, reasons[choice.value]);

  const isRanked = form.fields.some(({ name, ranked }) => name === field && ranked);
  if (isRanked && !select.dataset.ranked) {
    const value = select.value; // moving the options loses it
    select.append(...select.querySelectorAll(".wb-greyed"));
    select.value = value;
    select.dataset.ranked = value;
  }
  const legal = [...select.options].find(({ value }) => !reasons[value]);
  if (!touched && legal && reasons[select.value]) {
    select.value = legal.value;
    select.dispatchEvent(new Event("input"));
  }
}

/**
 * @param {Connection} widget
 * @param {Form | undefined} form
 */
function controlsElement(widget, form) {
  const { stamp, picked } = widget.get("_editor");
  if (!form) return h("p.wb-muted", {}, picked.length ? NO_PRIMITIVE : HOW_TO_PICK);
  return formElement(form, "Apply", (values) =>
    widget.send({ do: "apply", stamp, picked, primitive: form.name, values }),
  );
}

/**
 * What stands under the form: its refusal, or else its help.
 * @param {Connection} widget
 * @param {Form | undefined} form
 */
function answerElement(widget, form) {
  const { stamp, forms } = widget.get("_editor");
  const { refused, refusal } = widget.get("_verdicts");
  if (refusal && refusal.primitive !== "revise") {
    // A refused drag is a reorder, for which one loop has no tab.
    const hasTab = forms.some(({ name }) => name === refusal.primitive);
    if (refusal.primitive === form?.name || !hasTab) {
      return refusalElement(refusal.primitive, refusal, (title) => widget.send({ do: "fix", stamp, title }));
    }
  }
  return form && helpElement(form, refused?.[form.name]?.reason);
}

/** @param {Connection} widget */
export function editorPane(widget) {
  const title = h("span.wb-title");
  const tabList = tabListElement("Primitives");
  const controls = h("div");
  const answer = h("div");
  let chosen = ""; // kept from pick to pick, so that binding three loops takes two clicks each
  let drawnForm = "";
  let drawnRefusal = "";
  let touched = false;
  for (const type of ["input", "click"]) {
    controls.addEventListener(type, (event) => {
      touched ||= event.isTrusted;
    });
  }

  /**
   * The chosen tab, or else the first that would not be refused. With nothing picked, none opens unasked.
   * @param {string[]} names
   */
  function activeTab(names) {
    if (names.includes(chosen)) return names.indexOf(chosen);
    if (!widget.get("_editor").picked.length) return -1;
    const { refused } = widget.get("_verdicts");
    const firstLegal = names.findIndex((name) => !refused?.[name]?.reason);
    return Math.max(firstLegal, 0);
  }

  function draw() {
    const { stamp, picked, subject, forms } = widget.get("_editor");
    const { refused } = widget.get("_verdicts");
    title.textContent = subject;
    title.title = subject;
    title.classList.toggle("wb-subject", picked.length > 0);

    const names = forms.map(({ name }) => name);
    const active = activeTab(names);
    const tabs = fillTabs(tabList, names, active, (position) => {
      chosen = names[position];
      draw();
    });
    for (const [position, name] of names.entries()) grey(tabs[position], refused?.[name]?.reason);
    setAria(tabList, "busy", !refused);

    // A refusal leaves the form alone, so that what was typed can be corrected.
    const form = active < 0 ? undefined : forms.at(active);
    const identity = JSON.stringify([stamp, picked, form]);
    if (identity !== drawnForm) {
      drawnForm = identity;
      touched = false;
      fill(controls, controlsElement(widget, form));
    }
    const verdict = form && refused?.[form.name];
    if (verdict) greyOptions(controls, form, verdict, touched);
    fill(answer, answerElement(widget, form));
  }

  widget.watch(["_editor", "_verdicts"], () => {
    draw();
    const refusal = JSON.stringify(widget.get("_verdicts").refusal);
    // On a short screen a new one would be below the fold.
    if (refusal !== drawnRefusal && widget.root.matches(":focus-within")) {
      answer.querySelector(".wb-refusal")?.scrollIntoView({ block: "nearest" });
    }
    drawnRefusal = refusal;
  });

  // A preview cannot be edited, so its primitives take the form's place.
  const editing = [h("div.wb-head", {}, title, tabList), h("div.wb-body", {}, controls, answer)];
  const steps = h("div.wb-lines");
  const previewing = [
    h("div.wb-head", {}, h("span.wb-title", {}, "What it would do")),
    h("div.wb-fill", {}, h("div.wb-scroll", { tabIndex: 0 }, steps)),
  ];
  widget.watch(["_advice"], () => {
    const { preview, preview_code } = widget.get("_advice");
    for (const part of editing) part.hidden = Boolean(preview);
    for (const part of previewing) part.hidden = !preview;
    const lines = preview_code.map((innerHTML) => h("div.wb-line", { innerHTML }));
    fill(steps, lines);
  });
  return h("section.wb-pane.wb-editor", { "aria-label": "Edit" }, editing, previewing);
}
