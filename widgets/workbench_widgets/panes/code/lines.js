import { button, closest, fill, h } from "../../common/dom.js";

/** @import { Fold, Key } from "../../protocol.js" */

/**
 * @typedef {object} Line
 * @property {string} text markup, unless the listing has a `paint`
 * @property {string} gutter
 * @property {Key[]} keys its loops and its block, the outermost first
 * @property {number} [cuda] the line of CUDA that it is, or is compiled from
 * @property {string} [kind] a class for it
 */

/**
 * @typedef {object} Listing
 * @property {Line[]} lines
 * @property {Fold[]} [folds]
 * @property {(text: string) => (Node | string)[]} [paint]
 */

/** @typedef {(line: Line) => boolean} Test */

const LINE_PIXELS = 17; // as in code.css
const MOST_DRAWN_WHOLE = 400; // so that the browser's own search finds all of a usual kernel
const OVERSCAN = 30;
const LINES_ABOVE = 2; // a line that is brought into view
const OVERVIEW_PARTS = 100;

/** A scrolling list of lines. Of a long one, only what is in view is in the page. */
export class Lines {
  #body = h("div.wb-lines.wb-listing");
  #scroller = h("div.wb-scroll", { tabIndex: 0 }, this.#body);
  #overview = h("div.wb-overview");
  element = h("div.wb-fill", {}, this.#scroller, this.#overview);

  /** @type {Listing} */
  #listing = { lines: [] };
  /** @type {(Line | Fold)[]} a fold stands for its heading */
  #rows = [];
  /** @type {Set<string>} */
  #unfolded = new Set();
  /** @type {Map<string, Test>} by the class that they give */
  #marks = new Map();
  /** @type {Map<Element, Line>} */
  #drawn = new Map();
  #window = { start: 0, stop: 0 };
  /** @type {number | null} where to scroll when the pane is next on show */
  #pendingTop = null;
  #observer = new ResizeObserver(() => this.#follow());

  constructor() {
    this.#scroller.onscroll = () => this.#follow();
    this.#observer.observe(this.#scroller);
  }

  close() {
    this.#observer.disconnect();
  }

  /** @param {EventTarget | null} target */
  lineAt(target) {
    const element = closest(target, ".wb-line");
    return element ? this.#drawn.get(element) : undefined;
  }

  /**
   * @param {Listing} listing
   * @param {boolean} isAnother whether it is not merely the next version of what was shown
   */
  show(listing, isAnother) {
    this.#listing = listing;
    if (isAnother) this.#unfolded.clear();
    // Only some lines of a long listing are drawn, so they cannot be left to set its width.
    const longest = listing.paint ? listing.lines.reduce((most, { text }) => Math.max(most, text.length), 0) : 0;
    this.#body.style.minWidth = `max(100%, ${longest + 8}ch)`;
    if (isAnother) this.#scroller.scrollTo(0, 0);
    this.#pendingTop = isAnother ? 0 : this.#pendingTop;
    this.#arrange();
  }

  /**
   * Give a class to the lines that pass `test`, and to no others.
   * @param {string} mark
   * @param {Test} test
   */
  mark(mark, test) {
    this.#marks.set(mark, test);
    for (const [element, line] of this.#drawn) element.classList.toggle(mark, test(line));
    this.#drawOverview();
  }

  /**
   * Bring a line into view, unless it is there. With `toTop`, put it at the top in any case.
   * @param {Line | undefined} line
   */
  reveal(line, toTop = false) {
    const row = line ? this.#rows.indexOf(line) : -1;
    if (row < 0) return;
    const { scrollTop, clientHeight } = this.#scroller;
    const top = row * LINE_PIXELS;
    const isInView = top >= scrollTop && top + 2 * LINE_PIXELS <= scrollTop + clientHeight;
    if (isInView && !toTop) return;
    this.#pendingTop = Math.max(0, top - (toTop ? 0 : LINES_ABOVE * LINE_PIXELS));
    this.#follow();
  }

  #arrange() {
    const { lines, folds = [] } = this.#listing;
    /** @type {(Line | Fold)[][]} */
    const parts = [];
    let position = 0;
    for (const fold of folds) {
      parts.push(lines.slice(position, fold.start), [fold]);
      position = this.#unfolded.has(foldKey(fold)) ? fold.start : fold.stop;
    }
    this.#rows = [...parts, lines.slice(position)].flat();
    this.#body.style.height = `${this.#rows.length * LINE_PIXELS}px`;
    this.#follow(true);
    this.#drawOverview();
  }

  /** Draw the rows in view, unless they are drawn. */
  #follow(isChanged = false) {
    const scroller = this.#scroller;
    const count = this.#rows.length;
    const isLong = count > MOST_DRAWN_WHOLE;
    if (this.#pendingTop !== null && scroller.clientHeight) {
      scroller.scrollTop = this.#pendingTop;
      this.#pendingTop = null;
    }
    const first = isLong ? Math.floor(scroller.scrollTop / LINE_PIXELS) : 0;
    const last = isLong
      ? Math.min(count, Math.ceil((scroller.scrollTop + scroller.clientHeight) / LINE_PIXELS))
      : count;
    if (!isChanged && this.#window.start <= first && last <= this.#window.stop) return;

    const start = Math.max(0, first - OVERSCAN);
    const stop = Math.min(count, last + OVERSCAN);
    this.#window = { start, stop };
    this.#drawn.clear();
    this.#body.style.paddingTop = `${start * LINE_PIXELS}px`;
    const rows = this.#rows.slice(start, stop);
    fill(
      this.#body,
      rows.map((row) => ("label" in row ? this.#foldElement(row) : this.#lineElement(row))),
    );
  }

  /** @param {Line} line */
  #lineElement(line) {
    const { paint } = this.#listing;
    const element = h("div.wb-line", { "data-line": line.gutter }, paint?.(line.text));
    if (!paint) element.innerHTML = line.text;
    if (line.kind) element.classList.add(line.kind);
    for (const [mark, test] of this.#marks) element.classList.toggle(mark, test(line));
    this.#drawn.set(element, line);
    return element;
  }

  /** @param {Fold} fold */
  #foldElement(fold) {
    const key = foldKey(fold);
    const isOpen = this.#unfolded.has(key);
    const toggle = () => {
      if (isOpen) this.#unfolded.delete(key);
      else this.#unfolded.add(key);
      this.#arrange();
    };
    const label = `${isOpen ? "▾" : "▸"} ${fold.label}, ${fold.stop - fold.start} lines`;
    return button("wb-folded", label, toggle, { "aria-expanded": isOpen, "data-key": key, "data-local": true });
  }

  /** Beside the scroll bar, where the marked lines are: most of them may be out of view. */
  #drawOverview() {
    const tests = [...this.#marks.values()];
    const marked = new Array(OVERVIEW_PARTS).fill(false);
    for (const [position, row] of this.#rows.entries()) {
      const part = Math.floor((position / this.#rows.length) * OVERVIEW_PARTS);
      marked[part] ||= "keys" in row && tests.some((test) => test(row));
    }
    const stops = marked.map((isMarked, part) => `${isMarked ? "currentcolor" : "transparent"} 0 ${part + 1}%`);
    this.#overview.hidden = this.#rows.length < OVERVIEW_PARTS || !marked.includes(true);
    this.#overview.style.background = `linear-gradient(${stops.join()})`;
  }
}

/** @param {Fold} fold */
function foldKey({ label, start }) {
  return `${label} ${start}`;
}
