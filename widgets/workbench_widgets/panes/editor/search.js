import { fill, h, muted, prose, reveal, setAria } from "../../common/dom.js";

/** @import { Entry } from "../../protocol.js" */

/**
 * The entries that have every word of `query`. Those with a form come first, and of them those that it names.
 * @param {Entry[]} entries
 * @param {string} query
 */
function matches(entries, query) {
  const words = query.toLowerCase().match(/[^\s_]+/g) ?? [];
  /** @param {string[]} texts */
  const hasAll = (...texts) => words.every((word) => texts.join(" ").toLowerCase().includes(word));
  /** @param {Entry} entry */
  function rank({ name, title, keywords, needs }) {
    const closeness = [name === words.join("_"), hasAll(name, title), hasAll(name, keywords), true].indexOf(true);
    return needs ? 4 + closeness : closeness;
  }
  return entries
    .filter(({ name, title, keywords, summary }) => hasAll(name, title, keywords, summary))
    .sort((first, second) => rank(first) - rank(second));
}

/** The box that finds a form by its name or by what it does, and its list, which covers the form while it is open. */
export class Search {
  input = h("input.wb-search", {
    type: "text",
    placeholder: "Search…",
    spellcheck: false,
    autocomplete: "off",
    role: "combobox",
    "aria-label": "Search the primitives",
    "aria-expanded": false,
  });
  list = h("div.wb-found", { role: "listbox", "aria-label": "Primitives found", hidden: true, tabIndex: -1 });
  #entries;
  #choose;
  #position = 0;
  #id = `wb-found-${Math.random().toString(36).slice(2)}`;

  /**
   * @param {() => Entry[]} entries
   * @param {(name: string) => void} choose
   */
  constructor(entries, choose) {
    this.#entries = entries;
    this.#choose = choose;
    const { input, list } = this;
    list.id = this.#id;
    input.setAttribute("aria-controls", list.id);
    input.onclick = () => this.#open();
    input.oninput = () => this.#open();
    input.onblur = () => this.#close();
    input.onkeydown = (event) => this.#onKey(event);
    list.onmousedown = (event) => event.preventDefault(); // the box keeps the focus, and so the list stays open
  }

  draw() {
    if (this.list.hidden) return;
    const rows = this.#found().map((entry, position) => this.#row(entry, position));
    fill(this.list, rows.length ? rows : h("p.wb-muted", {}, "No move or primitive has those words."));
    const current = rows.at(this.#position);
    this.input.setAttribute("aria-activedescendant", current?.id ?? "");
    if (current) reveal(this.list, current, 0);
  }

  #found() {
    return matches(this.#entries(), this.input.value);
  }

  /**
   * @param {Entry} entry
   * @param {number} position
   */
  #row(entry, position) {
    const properties = {
      id: `${this.#id}-${position}`,
      role: "option",
      title: entry.summary,
      "aria-label": entry.title,
      "aria-selected": position === this.#position,
      "aria-disabled": Boolean(entry.needs),
      onclick: () => this.#take(entry),
    };
    return h("div", properties, h("strong", {}, entry.title), " ", muted(prose(entry.needs || entry.summary)));
  }

  #open() {
    this.#position = 0;
    this.list.hidden = false;
    setAria(this.input, "expanded", true);
    this.draw();
  }

  #close() {
    this.input.value = "";
    this.list.hidden = true;
    setAria(this.input, "expanded", false);
    fill(this.list);
  }

  /** @param {Entry | undefined} entry */
  #take(entry) {
    if (!entry || entry.needs) return;
    this.#close();
    this.#choose(entry.name);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (this.list.hidden) {
      if (!move && event.key !== "Enter") return;
      this.#open();
    } else if (move) {
      this.#position = Math.max(0, Math.min(this.#position + move, this.#found().length - 1));
      this.draw();
    } else if (event.key === "Enter" && !event.isComposing) {
      this.#take(this.#found().at(this.#position));
    } else if (event.key === "Escape") {
      this.#close();
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }
}
