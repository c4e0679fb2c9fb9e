/** @import { Message } from "../protocol.js" */
/** @import { Contact, Kernel, KernelCallbacks, Model } from "./types.js" */

// While work is pending, the page asks after this much silence. It asks less often while the answers bring nothing.
const SHORTEST_POLL_MS = 250;
const LONGEST_POLL_MS = 1500;
const PATIENCE_MS = 1200; // an answer that takes longer is worth a word
const RETRY_MS = 10_000;
const DEATHS = ["restarting", "autorestarting", "terminating", "dead"];
const GESTURES = ["click", "change", "keydown", "pointerup"];

/**
 * One view's messages to Python: it asks for updates that may not come unasked, and knows whether anyone answers.
 * delivery.py is the other end.
 */
export class Exchange {
  /** @type {Contact} */
  contact = "live";
  #model;
  #host;
  #kernel;
  #name = Math.random().toString(36).slice(2);
  #sent = 0;
  #answered = 0;
  #has = 0;
  #pollDelay = SHORTEST_POLL_MS;
  #isGesture = false;
  #clickWaits = false;
  #isOverdue = false;
  #isBeingHandled = false;
  /** @type {Kernel["connectionStatus"]} */
  #link = "connected"; // as it last changed: VS Code's kernel is a stand-in, which need never connect
  #hasDied = false;
  #wasIgnored = false;
  #pollTimer = 0;
  #patienceTimer = 0;
  #closing = new AbortController();
  /** @type {(() => void)[]} */
  #listeners = [];

  /**
   * @param {Model} model
   * @param {HTMLElement} host the element that the front end gave the view
   */
  constructor(model, host) {
    this.#model = model;
    this.#host = host;
    this.#kernel = model.widget_manager?.kernel;
    this.#followPulse();
    this.#followKernel();
    this.#followGestures();
    this.#update();
    // A widget inside a box is not told that it is displayed, and until it is all its views are empty.
    this.send({ do: "show" });
  }

  /** Nothing that is sent would be acted on. */
  get isStale() {
    return ["disconnected", "gone", "replaced"].includes(this.contact);
  }

  /** @param {() => void} listener called when `contact` changes */
  onContact(listener) {
    this.#listeners.push(listener);
  }

  /** @param {Message} message */
  send(message) {
    if (this.isStale) return;
    this.#clickWaits ||= this.#isGesture;
    this.#pollDelay = SHORTEST_POLL_MS;
    this.#ask(message);
  }

  close() {
    this.#closing.abort();
    clearTimeout(this.#pollTimer);
    clearTimeout(this.#patienceTimer);
  }

  get #isWaiting() {
    return this.#answered < this.#sent;
  }

  /** @param {Message} message */
  #ask(message) {
    if (this.#hasDied || this.#closing.signal.aborted) return;
    if (!this.#isWaiting) this.#startWaiting();
    const number = ++this.#sent;
    const envelope = { id: `${this.#name} ${number}`, has: this.#has };
    try {
      this.#model.send({ ...message, ...envelope }, this.#kernel ? this.#callbacks(number) : undefined);
    } catch {
      this.#hasDied = true; // Jupyter refuses to send on a channel that it has closed
    }
    this.#schedulePoll();
    this.#update();
  }

  /**
   * A kernel that is done with a message and has not answered it is not the one that had this widget.
   * @param {number} number
   * @returns {KernelCallbacks}
   */
  #callbacks(number) {
    const judge = () => {
      this.#wasIgnored ||= this.#answered < number;
      this.#update();
    };
    return {
      iopub: {
        status: ({ content }) => {
          this.#isBeingHandled = content.execution_state === "busy";
          // The answer goes through a queue of promises, and so may come second.
          if (!this.#isBeingHandled) setTimeout(judge, PATIENCE_MS);
        },
      },
    };
  }

  #startWaiting() {
    this.#isOverdue = false;
    clearTimeout(this.#patienceTimer);
    this.#patienceTimer = setTimeout(() => {
      this.#isOverdue = true;
      this.#update();
    }, PATIENCE_MS);
  }

  #schedulePoll() {
    clearTimeout(this.#pollTimer);
    const { pending, serial = 0 } = this.#model.get("_pulse");
    const poll = () => this.#ask({ do: "poll" });
    if (this.#isWaiting) {
      // Questions would pile up behind a running cell. But with no kernel to watch, a lost one would go unnoticed.
      if (!this.#kernel) this.#pollTimer = setTimeout(poll, RETRY_MS);
    } else if (this.#has < serial) {
      this.#pollTimer = setTimeout(poll);
    } else if (pending) {
      this.#pollTimer = setTimeout(poll, this.#pollDelay);
    }
  }

  #followPulse() {
    let serialBefore = 0;
    const receive = () => {
      const { serial, follows, answers, stage } = this.#model.get("_pulse");
      if (!serial) return;
      const [name, number] = answers.split(" ");
      if (name === this.#name) this.#acknowledge(Number(number));
      const missedSome = serial > serialBefore + 1;
      serialBefore = serial;
      this.#pollDelay = missedSome ? SHORTEST_POLL_MS : Math.min(1.5 * this.#pollDelay, LONGEST_POLL_MS);
      if (follows <= this.#has) this.#has = serial;
      this.#wasIgnored = false;
      this.#link = "connected";
      this.#schedulePoll();
      this.#update();
      // Python took the view that has just gone for the last one.
      if (stage === "unseen" && this.#host.isConnected && !this.#isWaiting) this.send({ do: "show" });
    };
    this.#model.on("change:_pulse", receive);
    this.#onClose(() => this.#model.off("change:_pulse", receive));
  }

  /** @param {number} number */
  #acknowledge(number) {
    this.#answered = number;
    if (this.#isWaiting) return this.#startWaiting();
    clearTimeout(this.#patienceTimer);
    this.#isOverdue = false;
    this.#clickWaits = false;
  }

  #followKernel() {
    // ipywidgets marks a view that has no channel to a kernel, as when it was read from a saved notebook.
    const marked = new MutationObserver(() => this.#update());
    marked.observe(this.#host, { attributeFilter: ["class"] });
    this.#onClose(() => marked.disconnect());

    const kernel = this.#kernel;
    if (!kernel?.statusChanged) {
      // Only a question can tell of a restart. Asking at intervals would keep a hosted kernel from ever idling.
      const probe = () => this.#isWaiting || this.#ask({ do: "poll" });
      this.#host.addEventListener("pointerenter", probe, { signal: this.#closing.signal });
      return;
    }
    const onStatus = () => {
      this.#hasDied ||= kernel.isDisposed || DEATHS.includes(kernel.status);
      if (kernel.status === "starting") this.#ask({ do: "poll" }); // another page may have restarted it
      this.#update();
    };
    const onConnection = () => {
      this.#link = kernel.connectionStatus;
      if (this.#link === "connected") this.#ask({ do: "poll" });
      this.#update();
    };
    kernel.statusChanged.connect(onStatus);
    kernel.disposed.connect(onStatus);
    kernel.connectionStatusChanged.connect(onConnection);
    this.#onClose(() => {
      kernel.statusChanged.disconnect(onStatus);
      kernel.disposed.disconnect(onStatus);
      kernel.connectionStatusChanged.disconnect(onConnection);
    });
  }

  /** The panes also send messages of their own accord, and nobody is waiting for those. */
  #followGestures() {
    const note = () => {
      this.#isGesture = true;
      setTimeout(() => {
        this.#isGesture = false;
      });
    };
    for (const type of GESTURES) {
      this.#host.addEventListener(type, note, { capture: true, signal: this.#closing.signal });
    }
  }

  /** @returns {Contact} */
  #diagnose() {
    const kernel = this.#kernel;
    const hasNoChannel = this.#host.classList.contains("jupyter-widgets-disconnected");
    if (this.#hasDied || this.#wasIgnored || hasNoChannel) return "gone";
    if (this.#model.get("_pulse").stage === "replaced") return "replaced";
    if (this.#link === "disconnected") return "disconnected";
    if (this.#link === "connecting") return "reconnecting";
    if (!this.#isOverdue || this.#isBeingHandled) return "live";
    if (!kernel) return "silent";
    if (!this.#clickWaits) return "live";
    return kernel.status === "busy" ? "busy" : "silent";
  }

  #update() {
    const contact = this.#diagnose();
    if (contact === this.contact || this.#closing.signal.aborted) return;
    this.contact = contact;
    for (const listener of this.#listeners) listener();
  }

  /** @param {() => void} cleanup */
  #onClose(cleanup) {
    this.#closing.signal.addEventListener("abort", cleanup);
  }
}
