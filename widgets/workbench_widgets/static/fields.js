import { button, fill, fillOptions, h, prose } from "./dom.js";

// Each control takes a field's description and a function to call with its new value.

function textControl(field, set) {
  const size = Math.max(field.value.length + 2, 10);
  const properties = { type: "text", value: field.value, placeholder: field.example, size, spellcheck: false };
  return h("input", { ...properties, oninput: (event) => set(event.target.value) });
}

function selectControl(field, set) {
  const select = h("select", { oninput: () => set(select.value) });
  fillOptions(select, field.options, field.value);
  return select;
}

function flagControl(field, set) {
  return h("input", { type: "checkbox", checked: field.value, oninput: (event) => set(event.target.checked) });
}

function severalControl(field, set) {
  const group = h("span.wb-group", { role: "group" });
  const oninput = () => set([...group.querySelectorAll(":checked")].map((box) => box.value));
  const tick = (value) => h("input", { type: "checkbox", value, checked: field.value.includes(value), oninput });
  const box = ([value, label]) => h("label.wb-flag", {}, tick(value), label);
  fill(group, field.options.map(box));
  return group;
}

function orderControl(field, set) {
  const group = h("span.wb-group", { role: "group" });
  const items = [...field.options];
  function swap(position) {
    items.splice(position - 1, 2, items[position], items[position - 1]);
    set(items.map(([value]) => value));
    draw();
  }
  function draw() {
    const parts = items.flatMap(([, label], position) => {
      const title = position && `Swap ${items[position - 1][1]} and ${label}`;
      const properties = { title, "aria-label": title, "data-key": `swap ${position}` };
      return [position && button("wb-icon", "⇄", () => swap(position), properties), h("code", {}, label)];
    });
    fill(group, parts);
  }
  draw();
  return group;
}

const CONTROLS = {
  text: textControl,
  select: selectControl,
  flag: flagControl,
  several: severalControl,
  order: orderControl,
};

/** A labelled control and its shortcuts, which keep `values[field.name]` up to date. */
function fieldElement(field, values) {
  const chips = field.chips.map(([value, label]) =>
    button("wb-chip", label, () => set((control.value = value)), { value }),
  );
  function set(value) {
    values[field.name] = value;
    for (const chip of chips) chip.setAttribute("aria-pressed", chip.value === value);
  }
  const control = CONTROLS[field.control](field, set);
  control.setAttribute("aria-label", field.label);
  control.dataset.key = field.name;
  set(field.value);
  if (field.control === "flag") return h("label.wb-flag", {}, control, field.label);
  const label = h("span.wb-muted", {}, field.label);
  const labelled = h(control.matches("span") ? "span.wb-field" : "label.wb-field", {}, label, control);
  return h("span.wb-field", { "data-field": field.name }, labelled, chips);
}

/** A primitive's form. `submit` gets the values of its fields. */
export function formElement(form, action, submit, ...buttons) {
  const values = {};
  const fields = (advanced) =>
    form.fields.filter((field) => field.advanced === advanced).map((field) => fieldElement(field, values));
  const more = fields(true);
  function onsubmit(event) {
    event.preventDefault();
    submit(values);
  }
  return h(
    "form.wb-form",
    { onsubmit, "aria-label": form.name },
    fields(false),
    h("span.wb-group", {}, h("button.wb-button.wb-primary", { type: "submit", "data-key": "apply" }, action), buttons),
    more.length && h("details", {}, h("summary", {}, "options"), h("div.wb-form", {}, more)),
  );
}

/** Why `subject` was refused, the counter-example, and a button for each fix. */
export function refusalElement(subject, { reason, example, hint, fixes }, fix) {
  const buttons = fixes.map((title) => button("wb-button", title, () => fix(title), { "data-key": title }));
  return h(
    "div.wb-refusal",
    { role: "alert" },
    h("p", {}, h("strong.wb-bad", {}, `${subject} was refused. `), prose(reason)),
    example && h("p.wb-example", {}, example),
    hint && h("p.wb-muted", {}, prose(hint)),
    buttons.length && h("div.wb-fixes", {}, buttons),
  );
}
