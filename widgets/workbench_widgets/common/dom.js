/** @import { Choice } from "../protocol.js" */
/** @import { Child, HtmlElementOf, Properties } from "./types.js" */

/**
 * An element, from a tag with its classes, such as "div.wb-head". Strings among its children are text, never markup.
 * @template {string} Tag
 * @param {Tag} tag
 * @param {Properties<HtmlElementOf<Tag>>} [properties]
 * @param {Child[]} children
 */
export function h(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties ?? {})) {
    if (key === "role" || key.includes("-")) element.setAttribute(key, String(value));
    else Object.assign(element, { [key]: value });
  }
  element.append(...nodesOf(children));
  return /** @type {HtmlElementOf<Tag>} */ (element);
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
export function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  return child ? [child] : [];
}

/**
 * Replace an element's children. The keyboard's focus passes to the child with the same `data-key`.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const key = hasFocus(element) && focused(element)?.getAttribute("data-key");
  element.replaceChildren(...nodesOf(children));
  if (key) focus(element.querySelector(`[data-key="${CSS.escape(key)}"]`));
}

/**
 * Give an element these children, and leave those that it already has where they are.
 * @param {Element} element
 * @param {Element[]} children those that stay must be in their old order
 */
export function patch(element, children) {
  for (const old of [...element.children]) {
    if (!children.includes(old)) old.remove();
  }
  for (const [position, child] of children.entries()) {
    const there = element.children.item(position);
    if (there !== child) element.insertBefore(child, there);
  }
}

/**
 * The document, or the shadow root in which marimo puts a widget.
 * @param {Element} element
 */
export function treeOf(element) {
  const tree = element.getRootNode();
  return tree instanceof ShadowRoot ? tree : document;
}

/**
 * What has the keyboard's focus, in the same tree as `near`.
 * @param {Element} near
 */
export function focused(near) {
  return treeOf(near).activeElement;
}

/** @param {Element} element */
export function hasFocus(element) {
  return element.contains(focused(element));
}

/**
 * Give an element the keyboard's focus, without scrolling the notebook.
 * @param {Element | null} element
 */
export function focus(element) {
  if (element instanceof HTMLElement || element instanceof SVGElement) element.focus({ preventScroll: true });
}

/**
 * The nearest element that matches `selector`, from `target` outwards.
 * @param {EventTarget | null} target
 * @param {string} selector
 * @returns {HTMLElement | SVGElement | null}
 */
export function closest(target, selector) {
  return target instanceof Element ? target.closest(selector) : null;
}

/**
 * @param {Element} element
 * @param {"busy" | "expanded" | "label" | "pressed" | "selected" | "valuetext"} name
 * @param {boolean | string} value
 */
export function setAria(element, name, value) {
  element.setAttribute(`aria-${name}`, String(value));
}

/**
 * Bring `element` into view by scrolling `pane` alone: `scrollIntoView` would move the notebook too.
 * @param {Element} pane
 * @param {Element} element
 * @param {number} margin the pixels to leave before it, if there is room
 */
export function reveal(pane, element, margin) {
  const outer = pane.getBoundingClientRect();
  const inner = element.getBoundingClientRect();
  /**
   * @param {"left" | "top"} start
   * @param {"right" | "bottom"} end
   * @param {"width" | "height"} size
   */
  function shift(start, end, size) {
    if (inner[start] >= outer[start] && inner[end] <= outer[end]) return 0;
    const room = Math.max(0, outer[size] - inner[size]);
    return inner[start] - outer[start] - Math.min(margin, room);
  }
  pane.scrollBy(shift("left", "right", "width"), shift("top", "bottom", "height"));
}

/**
 * @param {string} classes
 * @param {Child} label
 * @param {(event: MouseEvent) => void} onclick
 * @param {Properties<HTMLButtonElement>} [properties]
 */
export function button(classes, label, onclick, properties = {}) {
  return h(`button.${classes}`, { type: "button", onclick, ...properties }, label);
}

/**
 * Mark a control as one that needs no Python, and so stays enabled when the kernel has gone.
 * @param {HTMLElement} control
 */
export function local(control) {
  control.dataset.local = "true";
  return control;
}

/**
 * A small button whose symbol needs words.
 * @param {string} symbol
 * @param {string} label
 * @param {() => void} onclick
 */
export function iconButton(symbol, label, onclick) {
  return button("wb-icon", symbol, onclick, { "aria-label": label, title: label });
}

/** @param {Child[]} children */
export function muted(...children) {
  return h("span.wb-muted", {}, children);
}

/**
 * A sentence whose `quoted` parts are set as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((part, position) => (position % 2 ? h("code", {}, part) : part));
}

/**
 * What a pane says when it has nothing else to show.
 * @param {string} heading
 * @param {string} message
 * @param {Child[]} more
 */
export function placeholder(heading, message, ...more) {
  return h("div.wb-empty", {}, heading && h("strong", {}, heading), h("p", {}, prose(message)), more);
}

/** @param {string} doing */
export function working(doing) {
  return h("div.wb-empty", {}, h("span.wb-busy", {}, doing));
}

/**
 * An alert for each message that is not empty.
 * @param {(string | undefined)[]} messages
 */
export function problems(messages) {
  return messages.map((message) => message && h("p.wb-problem", { role: "alert" }, message));
}

/**
 * @param {HTMLSelectElement | HTMLOptGroupElement} select
 * @param {Choice[]} options
 * @param {string} [chosen]
 */
export function fillOptions(select, options, chosen) {
  const elements = options.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  fill(select, elements);
}

/**
 * A drop-down that acts at once.
 * @param {string} label
 * @param {Choice[]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function menu(label, options, chosen, choose) {
  const select = h("select", { "aria-label": label, "data-key": label });
  select.onchange = () => choose(select.value);
  fillOptions(select, options, chosen);
  return select;
}

/** @param {string} label */
export function tabListElement(label) {
  return h("div.wb-tabs", { role: "tablist", "aria-label": label });
}

/**
 * Fill `list` with a tab for each title, and return the tabs. The arrow keys move among them.
 * @param {HTMLElement} list
 * @param {string[]} titles
 * @param {number} active a position, or -1 for none
 * @param {(position: number) => void} choose
 */
export function fillTabs(list, titles, active, choose) {
  // Most redraws leave the titles alone, and to replace a tab that has the focus costs a layout of the page.
  const drawn = [...list.querySelectorAll("button")];
  const isSame = drawn.length === titles.length && drawn.every((tab, position) => tab.dataset.key === titles[position]);
  const tabs = isSame
    ? drawn
    : titles.map((title) => h("button.wb-tab", { type: "button", role: "tab", "data-key": title }, title));
  for (const [position, tab] of tabs.entries()) {
    setAria(tab, "selected", position === active);
    tab.tabIndex = position === Math.max(active, 0) ? 0 : -1;
    tab.onclick = () => choose(position);
    tab.onkeydown = (event) => {
      const move = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
      if (!move) return;
      event.preventDefault();
      const next = (position + move + titles.length) % titles.length;
      tabs[next].focus();
      choose(next);
    };
  }
  if (!isSame) fill(list, tabs);
  return tabs;
}
