import { button, fill, fillTabs, focus, h, setAria, tabListElement } from "../../common/dom.js";
import { once } from "../../forms/once.js";
import { answerElement, answerIdentity } from "./answers.js";
import { grey, OpenForm } from "./open_form.js";
import { Search } from "./search.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Choice } from "../../protocol.js" */

/**
 * The form to open when the user has chosen none: the next move, or else the likeliest primitive that is accepted.
 * @param {Connection} widget
 */
function firstForm(widget) {
  const { moves, likely } = widget.get("_editor");
  const { refused } = widget.get("_verdicts");
  return moves.at(0)?.[0] ?? likely.find((name) => !refused?.[name]?.reason) ?? likely.at(0);
}

/**
 * Hide the last tabs that do not fit, but for the open one. The search still has them.
 * @param {HTMLElement} list
 */
function fitTabs(list) {
  const tabs = [...list.querySelectorAll("button")];
  for (const tab of tabs) tab.hidden = false;
  for (const tab of tabs.reverse()) {
    if (list.scrollWidth <= list.clientWidth) return;
    tab.hidden = tab.ariaSelected !== "true";
  }
}

/**
 * A preview cannot be edited, so its primitives take the form's place.
 * @param {Connection} widget
 * @param {HTMLElement[]} editing
 */
function previewElements(widget, editing) {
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
  return previewing;
}

/** @param {Connection} widget */
export function editorPane(widget) {
  const title = h("span.wb-title");
  const moveTabs = tabListElement("Moves");
  const primitiveTabs = tabListElement("Primitives");
  const controls = h("div.wb-controls");
  const answer = h("div.wb-answer");
  const apply = button(
    "wb-button.wb-apply",
    "Apply",
    once(() => open?.apply()),
    { "data-key": "apply" },
  );
  const search = new Search(() => widget.get("_editor").entries, chooseFound);
  const hint = h("span.wb-muted.wb-pick-hint", {}, "Click a loop or a block for its primitives");
  const secondRow = h("div", {}, primitiveTabs, hint, search.input);
  const head = h("div.wb-editor-head", {}, h("div", {}, title, moveTabs), secondRow);
  const fitting = new ResizeObserver(() => [moveTabs, primitiveTabs].forEach(fitTabs));
  /** @type {OpenForm | null} */
  let open = null;
  let chosen = ""; // kept from pick to pick while it has a tab, so that binding three loops takes two clicks each
  const drawn = { subject: "", tabs: "", form: "", answer: "" };

  /**
   * Whether a part has to be drawn again. One that is left alone keeps what was typed, and takes a click under way.
   * @param {keyof typeof drawn} part
   * @param {unknown} content
   */
  function hasChanged(part, content) {
    const before = drawn[part];
    drawn[part] = JSON.stringify(content);
    return drawn[part] !== before;
  }

  /** @param {string} name */
  function choose(name) {
    chosen = name;
    draw();
  }

  /** @param {string} name */
  function chooseFound(name) {
    choose(name);
    focus(controls.querySelector(".wb-form > * > label > :is(input, select)") ?? apply);
  }

  /**
   * @param {HTMLElement} list
   * @param {Choice[]} choices
   */
  function drawTabs(list, choices) {
    const { refused } = widget.get("_verdicts");
    const active = choices.findIndex(([name]) => name === open?.form.name);
    const titles = choices.map(([, label]) => label);
    const tabs = fillTabs(list, titles, active, (position) => choose(choices[position][0]));
    for (const [position, [name]] of choices.entries()) grey(tabs[position], refused?.[name]?.reason);
    list.hidden = !choices.length;
  }

  function drawHead() {
    const { subject, picked, moves, likely } = widget.get("_editor");
    const { refused } = widget.get("_verdicts");
    const name = open?.form.name;
    if (!hasChanged("tabs", [subject, moves, likely, name, refused])) return;
    title.textContent = subject;
    title.title = subject;
    title.classList.toggle("wb-subject", picked.length > 0);
    const wasFound = name && !likely.includes(name) && !new Map(moves).has(name);
    const names = wasFound ? [...likely, name] : likely;
    head.classList.toggle("wb-two-rows", moves.length > 0);
    hint.hidden = !moves.length || names.length > 0;
    drawTabs(moveTabs, moves);
    drawTabs(
      primitiveTabs,
      names.map((each) => [each, each]),
    );
    setAria(primitiveTabs, "busy", !refused);
    // Observing anew calls back after the frame's own layout, so that no other is forced.
    fitting.disconnect();
    fitting.observe(head);
  }

  function drawForm() {
    const { stamp, picked, forms, likely } = widget.get("_editor");
    if (hasChanged("subject", [stamp, picked]) && !likely.includes(chosen)) chosen = "";
    const form = forms.find(({ name }) => name === (chosen || firstForm(widget)));
    // A refusal leaves the form alone, so that what was typed can be corrected.
    if (hasChanged("form", [stamp, picked, form])) {
      open?.close();
      open = form ? new OpenForm(widget, form, drawAnswer) : null;
      fill(controls, open?.element);
    }
    open?.follow();
  }

  function drawAnswer() {
    // A form that the user has begun on stays open, whatever its trial says.
    if (open && (open.isEditedSinceApply || open.isHeld)) chosen ||= open.form.name;
    const isRisky = Boolean(open?.outlook?.danger);
    const label = isRisky ? "Apply anyway" : "Apply";
    if (apply.textContent !== label) apply.textContent = label;
    apply.classList.toggle("wb-primary", !isRisky);
    apply.hidden = !open;
    setAria(apply, "busy", Boolean(open?.isHeld));
    if (hasChanged("answer", answerIdentity(widget, open))) fill(answer, answerElement(widget, open));
  }

  function draw() {
    drawForm();
    drawHead();
    drawAnswer();
    search.draw();
  }
  widget.watch(["_editor", "_verdicts"], draw);
  widget.onClose(() => open?.close());
  widget.onClose(() => fitting.disconnect());

  const body = h("div.wb-editing", {}, controls, answer, apply, search.list);
  const pane = h("section.wb-pane.wb-editor", { "aria-label": "Edit" }, head, body);
  pane.append(...previewElements(widget, [head, body]));
  pane.addEventListener("keydown", (event) => {
    // A held Enter would apply one form after another.
    if (event.key !== "Enter" || !event.repeat) return;
    event.preventDefault();
    event.stopPropagation();
  });
  return pane;
}
