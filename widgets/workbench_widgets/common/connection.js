import { atRest } from "./at_rest.js";

/** @import { CostlyTab, Key, Message, Stamp, Views } from "../protocol.js" */
/** @import { Exchange } from "./exchange.js" */
/** @import { Model } from "./types.js" */

/** @typedef {{ key?: Key, from?: "code" }} Pointed What the pointer is on, and in which pane. */

/** What the panes of one view of the widget share: the way to Python, and to each other. */
export class Connection {
  #model;
  #exchange;
  /** @type {Map<CostlyTab, Stamp>} */
  #wanted = new Map();
  /** @type {((pointed: Pointed) => void)[]} */
  #pointListeners = [];
  /** @type {(() => void)[]} */
  #cleanups = [];

  /**
   * @param {Model} model
   * @param {HTMLElement} root
   * @param {Exchange} exchange
   */
  constructor(model, root, exchange) {
    this.#exchange = exchange;
    this.#model = model;
    this.root = root;
  }

  /** Nothing that is sent would be acted on. */
  get isStale() {
    return this.#exchange.isStale;
  }

  /**
   * A view as it is now. It is the same object until Python sends another, or the widget goes stale.
   * @template {keyof Views} Trait
   * @param {Trait} trait
   */
  get(trait) {
    const view = this.#model.get(trait);
    return this.#exchange.isStale ? atRest(trait, view) : view;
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
    // marimo sets the traits of a message one by one, and fires after each.
    const redrawSoon = () => queueMicrotask(redraw);
    for (const trait of traits) {
      this.#model.on(`change:${trait}`, redrawSoon);
      this.onClose(() => this.#model.off(`change:${trait}`, redrawSoon));
    }
    this.#exchange.onContact(redrawSoon);
    redraw();
  }

  /** @param {() => void} listener called when Python comes within reach, or goes out of it */
  onContact(listener) {
    this.#exchange.onContact(listener);
  }

  /** @param {Message} message */
  send(message) {
    this.#exchange.send(message);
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
