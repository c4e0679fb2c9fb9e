/** @import { CostlyTab, Key, Message, Stamp, Views } from "../protocol.js" */
/** @import { Model } from "./types.js" */

/** @typedef {{ key?: Key, from?: "code" }} Pointed What the pointer is on, and in which pane. */

/** What the panes of one view of the widget share: the way to Python, and to each other. */
export class Connection {
  #model;
  /** @type {Map<CostlyTab, Stamp>} */
  #wanted = new Map();
  /** @type {((pointed: Pointed) => void)[]} */
  #pointListeners = [];
  /** @type {(() => void)[]} */
  #cleanups = [];

  /**
   * @param {Model} model
   * @param {HTMLElement} root
   */
  constructor(model, root) {
    this.#model = model;
    this.root = root;
  }

  /**
   * A view as it is now. It is the same object until Python sends another.
   * @template {keyof Views} Trait
   * @param {Trait} trait
   */
  get(trait) {
    return this.#model.get(trait);
  }

  /**
   * Call `draw` now, and whenever any of these views changes.
   * @param {(keyof Views)[]} traits
   * @param {() => void} draw
   */
  watch(traits, draw) {
    /** @type {object[]} */
    let drawn = [];
    const redraw = () => {
      // One message changes several traits, and each of them fires.
      const views = traits.map((trait) => this.get(trait));
      if (views.every((view, position) => view === drawn[position])) return;
      drawn = views;
      draw();
    };
    for (const trait of traits) {
      this.#model.on(`change:${trait}`, redraw);
      this.onClose(() => this.#model.off(`change:${trait}`, redraw));
    }
    redraw();
  }

  /** @param {Message} message */
  send(message) {
    this.#model.send(message);
  }

  /**
   * Ask, once for each state, for a tab that Python fills only on demand.
   * @param {CostlyTab} tab
   * @param {Stamp} stamp
   */
  want(tab, stamp) {
    if (this.#wanted.get(tab) !== stamp) this.send({ do: "want", tab });
    this.#wanted.set(tab, stamp);
  }

  /**
   * Hovering never goes to Python: the panes of one view tell each other.
   * @param {Pointed} pointed
   */
  point(pointed) {
    for (const listener of this.#pointListeners) listener(pointed);
  }

  /** @param {(pointed: Pointed) => void} listener */
  onPoint(listener) {
    this.#pointListeners.push(listener);
  }

  /** @param {() => void} cleanup */
  onClose(cleanup) {
    this.#cleanups.push(cleanup);
  }

  close() {
    for (const cleanup of this.#cleanups) cleanup();
  }
}
