import { button, fill, fillOptions, h, muted, prose, setAria } from "../common/dom.js";
import { once } from "./once.js";

/** @import { Child } from "../common/types.js" */
/** @import { Field, FlagField, Form, FormValues, ListField, Refusal, StringField } from "../protocol.js" */

/** @typedef {(value: Field["value"]) => void} Setter What a control calls with its new value. */

/**
 * @param {StringField} field
 * @param {Setter} set
 */
function textControl({ value, example }, set) {
  const size = Math.max(value.length, example.length) + 2;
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
 * A labelled control and its shortcuts, which keep `values[field.name]` up to date. `show` gives it another text.
 * @param {Field} field
 * @param {FormValues} values
 * @param {() => void} edited
 */
function fieldElement(field, values, edited) {
  const control = controlElement(field, set);
  setAria(control, "label", field.label);
  control.dataset.key = field.name;
  const holdsText = control instanceof HTMLInputElement || control instanceof HTMLSelectElement;
  const chips = field.chips.map(([value, label]) => {
    function choose() {
      show(value);
      edited();
    }
    return button("wb-chip", label, choose, { value });
  });

  /** @param {Field["value"]} value */
  function keep(value) {
    values[field.name] = value;
    for (const chip of chips) setAria(chip, "pressed", chip.value === value);
  }

  /** @param {Field["value"]} value */
  function set(value) {
    keep(value);
    edited();
  }

  /** @param {Field["value"] | undefined} value */
  function show(value) {
    if (!holdsText || typeof value !== "string" || value === values[field.name]) return;
    control.value = value;
    keep(value);
  }
  keep(field.value);

  if (field.control === "flag") return { field, show, element: h("label.wb-flag", {}, control, field.label) };
  // A click on a <label> would go to the first of a group's many controls.
  const labelled = h(holdsText ? "label.wb-field" : "span.wb-field", {}, muted(field.label), control);
  return { field, show, element: h("span.wb-field", { "data-field": field.name }, labelled, chips) };
}

/**
 * A button that shows and hides `controls`. Each new `<details>` would make the browser set up a style sheet.
 * @param {HTMLElement[]} controls
 */
function optionsElements(controls) {
  const options = h("div.wb-form.wb-tucked", { hidden: true }, controls);
  function flip() {
    options.hidden = !options.hidden;
    toggle.setAttribute("aria-expanded", String(!options.hidden));
  }
  const toggle = button("wb-quiet.wb-disclosure", "options", flip, { "aria-expanded": false, "data-key": "options" });
  return [toggle, options];
}

/**
 * A form's `usual` controls and its `advanced` ones, with the `values` that they hold. `show` puts others in them.
 * @param {Form} form
 * @param {() => void} [edited] called when the user changes one
 */
export function fieldElements(form, edited = () => {}) {
  /** @type {FormValues} */
  const values = {};
  const parts = form.fields.map((field) => fieldElement(field, values, edited));
  const usual = parts.filter(({ field }) => !field.advanced).map(({ element }) => element);
  const tucked = parts.filter(({ field }) => field.advanced).map(({ element }) => element);
  const advanced = tucked.length > 0 && optionsElements(tucked);
  /** @param {FormValues} others */
  function show(others) {
    for (const part of parts) part.show(others[part.field.name]);
  }
  return { values, usual, advanced, show };
}

/**
 * A form with its own button.
 * @param {Form} form
 * @param {string} action the label of the button that submits it
 * @param {(values: FormValues) => void} submit
 * @param {Child[]} buttons to go beside that one
 */
export function formElement(form, action, submit, ...buttons) {
  const { values, usual, advanced } = fieldElements(form);
  const submitOnce = once(() => submit(values));
  const submitButton = button("wb-button.wb-primary", action, submitOnce, { "data-key": "apply" });
  const actions = h("span.wb-group", {}, submitButton, buttons);
  const element = h("form.wb-form", { "aria-label": form.name }, usual, actions, advanced);
  element.onsubmit = (event) => {
    event.preventDefault();
    submit(values);
  };
  return element;
}

/**
 * A button for each fix.
 * @param {string[]} titles
 * @param {(title: string) => void} fix
 */
export function fixesElement(titles, fix) {
  const buttons = titles.map((title) => {
    const fixOnce = once(() => fix(title));
    return button("wb-button", prose(title), fixOnce, { "data-key": title });
  });
  return h("div.wb-fixes", {}, buttons);
}

/**
 * Why `subject` was refused, the counter-example, and its fixes. They have been tried, so they take the hint's place.
 * @param {string} subject
 * @param {Refusal} refusal
 * @param {(title: string) => void} fix
 */
export function refusalElement(subject, { reason, example, hint, fixes }, fix) {
  const why = h(
    "div.wb-cause",
    {},
    h("p", {}, h("strong.wb-bad", {}, `${subject} was refused. `), prose(reason)),
    example && h("p.wb-example", {}, example),
    hint && !fixes.length && h("p.wb-muted", {}, prose(hint)),
  );
  return h("div.wb-refusal", { role: "alert" }, why, fixesElement(fixes, fix));
}
