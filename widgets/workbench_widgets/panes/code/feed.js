/** @import { Connection } from "../../common/connection.js" */
/** @import { CodeTab, CodeTabName, Stamp } from "../../protocol.js" */

/** Tells Python which tab is open, and keeps the latest version of each tab that has come. */
export class TabFeed {
  #widget;
  /** @type {Map<CodeTabName, { stamp?: Stamp, tab: CodeTab }>} */
  #received = new Map();
  /** @type {CodeTabName} */
  #told;
  /** @type {object | undefined} the view as it was then, which is no answer yet */
  #unanswered;

  /** @param {Connection} widget */
  constructor(widget) {
    this.#widget = widget;
    this.#told = widget.get("_code").open ?? "source";
  }

  /** @param {CodeTabName} name */
  latest(name) {
    return this.#received.get(name);
  }

  /**
   * @param {CodeTabName} open
   * @param {Stamp} stamp
   */
  follow(open, stamp) {
    const widget = this.#widget;
    const code = widget.get("_code");
    const report = widget.get("_report");
    for (const view of [code, widget.get("_listing"), { stamp: report.stamp, tabs: report.name && [report] }]) {
      for (const tab of view.tabs ?? []) this.#receive(view.stamp, tab);
    }
    if (open !== this.#told) {
      this.#told = open;
      this.#unanswered = code;
      widget.send({ do: "code_tab", tab: open });
    } else if (code !== this.#unanswered && code.open && code.open !== open) {
      // Another view of this widget has opened a tab since.
      widget.want(open, stamp);
    }
  }

  /**
   * A tab comes again each time that it is opened, and drawing it again would move it under the user.
   * @param {Stamp | undefined} stamp
   * @param {CodeTab} tab
   */
  #receive(stamp, tab) {
    const old = this.#received.get(tab.name);
    const isSame = old && old.stamp === stamp && old.tab.text === tab.text && old.tab.file === tab.file;
    if (!isSame || old.tab.message !== tab.message) this.#received.set(tab.name, { stamp, tab });
  }
}
