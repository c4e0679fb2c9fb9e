/** An element. Strings among its children become text, never markup; false and null are left out. */
export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key === "role" || key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function button(classes, label, onclick, properties = {}) {
  return h(`button.${classes}`, { type: "button", onclick, ...properties }, label);
}

/** Replace an element's children. The keyboard's focus passes to the child with the same `data-key`. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...children.flat().filter(Boolean));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** A small button whose symbol needs words. */
export function iconButton(symbol, label, onclick) {
  return button("wb-icon", symbol, onclick, { "aria-label": label, title: label });
}

/** What a pane says when it has nothing else to show. */
export function placeholder(heading, message, ...more) {
  return h("div.wb-empty", {}, heading && h("strong", {}, heading), h("p", {}, prose(message)), more);
}

/** An entry of a picture's legend. */
export function swatch(style, meaning) {
  return h("span", {}, h(`span.wb-swatch.${style}`), meaning);
}

export function working(doing) {
  return h("div.wb-empty", {}, h("span.wb-busy", {}, doing));
}

/** Each option is a value and its label. */
export function fillOptions(select, options, chosen) {
  fill(select, options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
}

/** A drop-down that acts at once. */
export function menu(label, options, chosen, choose) {
  const select = h("select", { "aria-label": label, "data-key": label, onchange: () => choose(select.value) });
  fillOptions(select, options, chosen);
  return select;
}

/** A sentence whose `quoted` parts are set as code. */
export function prose(text) {
  return text.split("`").map((part, position) => (position % 2 ? h("code", {}, part) : part));
}

/** Fill `list` with a tab for each title. The arrow keys move among them. */
export function fillTabs(list, titles, active, choose) {
  const tab = (title, position) =>
    button("wb-tab", title, () => choose(position), {
      role: "tab",
      "aria-selected": position === active,
      "data-key": title,
      tabIndex: position === Math.max(active, 0) ? 0 : -1,
      onkeydown(event) {
        const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
        if (!move) return;
        event.preventDefault();
        const next = (position + move + titles.length) % titles.length;
        list.children[next].focus();
        choose(next);
      },
    });
  fill(list, titles.map(tab));
}

/** Bring `element` into view by scrolling `pane` alone: `scrollIntoView` would move the notebook too. */
export function reveal(pane, element, margin = 24) {
  const [outer, inner] = [pane, element].map((box) => box.getBoundingClientRect());
  const shift = (start, end, size) =>
    inner[start] < outer[start] || inner[end] > outer[end]
      ? inner[start] - outer[start] - Math.max(0, Math.min(margin, outer[size] - inner[size]))
      : 0;
  pane.scrollBy(shift("left", "right", "width"), shift("top", "bottom", "height"));
}
