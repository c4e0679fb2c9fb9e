import { button, fill, fillOptions, h, muted, prose, setAria } from "../common/dom.js";

/** @import { Child } from "../common/types.js" */
/** @import { Field, FlagField, Form, FormValues, ListField, Refusal, StringField } from "../protocol.js" */

/** @typedef {(value: Field["value"]) => void} Setter What a control calls with its new value. */

/**
 * @param {StringField} field
 * @param {Setter} set
 */
function textControl({ value, example }, set) {
  const size = Math.max(value.length + 2, 10);
  const input = h("input", { type: "text", value, placeholder: example, size, spellcheck: false });
  input.oninput = () => set(input.value);
  return input;
}

/**
 * @param {StringField} field
 * @param {Setter} set
 */
function selectControl({ options, value }, set) {
  const select = h("select");
  select.oninput = () => set(select.value);
  fillOptions(select, options, value);
  return select;
}

/**
 * @param {FlagField} field
 * @param {Setter} set
 */
function flagControl({ value }, set) {
  const box = h("input", { type: "checkbox", checked: value });
  box.oninput = () => set(box.checked);
  return box;
}

/**
 * @param {ListField} field
 * @param {Setter} set
 */
function severalControl(field, set) {
  const group = h("span.wb-group", { role: "group" });
  function oninput() {
    const ticked = [...group.querySelectorAll("input")].filter((box) => box.checked);
    set(ticked.map((box) => box.value));
  }
  for (const [value, label] of field.options) {
    const box = h("input", { type: "checkbox", value, checked: field.value.includes(value), oninput });
    group.append(h("label.wb-flag", {}, box, label));
  }
  return group;
}

/**
 * The options in a row, with a button between each two that swaps them.
 * @param {ListField} field
 * @param {Setter} set
 */
function orderControl(field, set) {
  const group = h("span.wb-group", { role: "group" });
  const items = [...field.options];

  /** @param {number} position of the second of the two */
  function swapButton(position) {
    const first = items[position - 1];
    const second = items[position];
    function swap() {
      items.splice(position - 1, 2, second, first);
      set(items.map(([value]) => value));
      draw();
    }
    const title = `Swap ${first[1]} and ${second[1]}`;
    return button("wb-icon", "⇄", swap, { title, "aria-label": title, "data-key": `swap ${position}` });
  }

  function draw() {
    const parts = items.map(([, label], position) => [position > 0 && swapButton(position), h("code", {}, label)]);
    fill(group, parts);
  }
  draw();
  return group;
}

/**
 * @param {Field} field
 * @param {Setter} set
 * @returns {HTMLElement}
 */
function controlElement(field, set) {
  switch (field.control) {
    case "text":
      return textControl(field, set);
    case "select":
      return selectControl(field, set);
    case "flag":
      return flagControl(field, set);
    case "several":
      return severalControl(field, set);
    case "order":
      return orderControl(field, set);
  }
}

/**
 * A labelled control and its shortcuts, which keep `values[field.name]` up to date.
 * @param {Field} field
 * @param {FormValues} values
 */
function fieldElement(field, values) {
  const control = controlElement(field, set);
  setAria(control, "label", field.label);
  control.dataset.key = field.name;
  const holdsText = control instanceof HTMLInputElement || control instanceof HTMLSelectElement;
  const chips = field.chips.map(([value, label]) => {
    function choose() {
      if (holdsText) control.value = value;
      set(value);
    }
    return button("wb-chip", label, choose, { value });
  });

  /** @param {Field["value"]} value */
  function set(value) {
    values[field.name] = value;
    for (const chip of chips) setAria(chip, "pressed", chip.value === value);
  }
  set(field.value);

  if (field.control === "flag") return h("label.wb-flag", {}, control, field.label);
  // A click on a <label> would go to the first of a group's many controls.
  const labelled = h(holdsText ? "label.wb-field" : "span.wb-field", {}, muted(field.label), control);
  return h("span.wb-field", { "data-field": field.name }, labelled, chips);
}

/**
 * A primitive's form.
 * @param {Form} form
 * @param {string} action the label of the button that submits it
 * @param {(values: FormValues) => void} submit
 * @param {Child[]} buttons to go beside that one
 */
export function formElement(form, action, submit, ...buttons) {
  /** @type {FormValues} */
  const values = {};
  const usual = form.fields.filter((field) => !field.advanced).map((field) => fieldElement(field, values));
  const advanced = form.fields.filter((field) => field.advanced).map((field) => fieldElement(field, values));
  const submitButton = h("button.wb-button.wb-primary", { type: "submit", "data-key": "apply" }, action);
  const element = h(
    "form.wb-form",
    { "aria-label": form.name },
    usual,
    h("span.wb-group", {}, submitButton, buttons),
    advanced.length > 0 && h("details", {}, h("summary", {}, "options"), h("div.wb-form", {}, advanced)),
  );
  element.onsubmit = (event) => {
    event.preventDefault();
    submit(values);
  };
  return element;
}

/**
 * Why `subject` was refused, the counter-example, and a button for each fix.
 * @param {string} subject
 * @param {Refusal} refusal
 * @param {(title: string) => void} fix
 */
export function refusalElement(subject, { reason, example, hint, fixes }, fix) {
  const buttons = fixes.map((title) => button("wb-button", title, () => fix(title), { "data-key": title }));
  return h(
    "div.wb-refusal",
    { role: "alert" },
    h("p", {}, h("strong.wb-bad", {}, `${subject} was refused. `), prose(reason)),
    example && h("p.wb-example", {}, example),
    hint && h("p.wb-muted", {}, prose(hint)),
    buttons.length > 0 && h("div.wb-fixes", {}, buttons),
  );
}
