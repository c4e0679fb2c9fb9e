import { button, fill, h, muted } from "../../common/dom.js";
import { launchLines, paintAssembly } from "./assembly.js";
import { launchBar } from "./launch_bar.js";
import { Lines } from "./lines.js";
import { diffLines, passBars } from "./passes.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { CodeTab, CodeTabName, Key, MachineLaunch } from "../../protocol.js" */
/** @import { Line, Test } from "./lines.js" */

/** @type {[CodeTabName, string][]} */
const LINKED_TABS = [
  ["source", "CUDA"],
  ["ptx", "PTX"],
  ["sass", "SASS"],
];

/**
 * @param {Key[]} keys
 * @returns {Test}
 */
function isIn(keys) {
  return (line) => keys.some((key) => line.keys.includes(key));
}

/** @param {Line} line */
function isInMainLoop(line) {
  return line.kind === "wb-main-loop";
}

/**
 * A tab's lines, with the bars above and below them. They are tied to the graph's loops and blocks, both ways.
 * A click on CUDA, PTX or SASS also chooses a line of CUDA, which all three then show.
 */
export class ListingView {
  #widget;
  #open;
  #list = new Lines();
  #bars = h("div.wb-code-bars");
  #foot = h("div.wb-code-foot");
  element = h("div.wb-code-listing", {}, this.#bars, this.#list.element, this.#foot);

  /** @type {CodeTab | undefined} */
  #tab;
  /** @type {Line[]} */
  #lines = [];
  /** @type {Map<MachineLaunch, Line[]>} */
  #launches = new Map();
  #launchName = "";
  #isCuda = false;
  #chosen = 0;
  #picked = "";
  /** @type {Key | undefined} */
  #clicked;

  /**
   * @param {Connection} widget
   * @param {(tab: CodeTabName) => void} open
   */
  constructor(widget, open) {
    this.#widget = widget;
    this.#open = open;
    const { element } = this.#list;
    element.onmouseover = (event) => this.#point(this.#list.lineAt(event.target));
    element.onmouseleave = () => this.#point(undefined);
    element.onclick = (event) => this.#click(this.#list.lineAt(event.target));
    widget.onPoint(({ key, from }) => this.#list.mark("wb-pointed", isIn(key && from !== "code" ? [key] : [])));
    widget.watch(["_editor"], () => this.#followPick());
    widget.onClose(() => this.#list.close());
  }

  /** The lines are about to be another kernel's. */
  forgetLine() {
    this.#choose(0);
  }

  /**
   * @param {CodeTab} tab
   * @param {boolean} isCuda
   */
  show(tab, isCuda) {
    const before = this.#tab;
    const isAnother = before?.name !== tab.name || before.lowering?.shown !== tab.lowering?.shown;
    const { machine, lowering, folds, keys = [], lines: texts = [] } = tab;
    this.#tab = tab;
    this.#isCuda = isCuda;
    this.#launches.clear();
    if (machine) {
      const all = (tab.text ?? "").split("\n");
      for (const launch of machine.launches) this.#launches.set(launch, launchLines(all, machine, launch));
      const isKept = machine.launches.some(({ name }) => name === this.#launchName);
      this.#showLaunch(isKept ? this.#launchName : machine.busiest, isAnother);
    } else {
      const isLinked = isCuda && tab.name === "source";
      /** @type {(text: string, at: number) => Line} */
      const numbered = (text, at) => ({ text, gutter: `${at + 1}`, keys: keys[at] ?? [], cuda: isLinked ? at + 1 : 0 });
      this.#lines = lowering ? diffLines(texts, lowering) : texts.map(numbered);
      fill(this.#bars, lowering && passBars(this.#widget, lowering));
      this.#list.show({ lines: this.#lines, folds }, isAnother);
    }
    this.#drawFoot(this.#chosen);
    if (!this.#chosen || !this.#reveal((line) => line.cuda === this.#chosen)) this.#revealPicked();
  }

  /**
   * @param {string} name
   * @param {boolean} isAnother
   */
  #showLaunch(name, isAnother) {
    const launches = [...this.#launches.keys()];
    const launch = launches.find((each) => each.name === name) ?? launches[0];
    const isAnotherLaunch = launch.name !== this.#launchName;
    this.#launchName = launch.name;
    this.#lines = this.#launches.get(launch) ?? [];
    /** @param {string} chosen */
    const choose = (chosen) => this.#showLaunch(chosen, true);
    const goToMainLoop = () => this.#list.reveal(this.#lines.find(isInMainLoop), true);
    fill(this.#bars, launchBar(launches, launch, choose, goToMainLoop));
    this.#list.show({ lines: this.#lines, paint: paintAssembly }, isAnother || isAnotherLaunch);
    goToMainLoop();
  }

  /**
   * Bring into view a line that passes `test`, in another launch if need be. Returns whether there is one.
   * @param {Test} test
   */
  #reveal(test) {
    if (!this.#lines.some(test)) {
      const [launch] = [...this.#launches].find(([, lines]) => lines.some(test)) ?? [];
      if (!launch) return false;
      this.#showLaunch(launch.name, true);
    }
    const lines = this.#lines.filter(test);
    this.#list.reveal(lines.find(isInMainLoop) ?? lines[0]);
    return true;
  }

  #revealPicked() {
    const { picked } = this.#widget.get("_editor");
    // Lowering can lift part of a loop's body out in front of it, so the loop's own line is the one to show.
    /** @type {Test} */
    const isOwn = (line) => picked.includes(line.keys.at(-1) ?? "");
    if (this.#tab?.machine || !this.#reveal(isOwn)) this.#reveal(isIn(picked));
  }

  #followPick() {
    const { picked } = this.#widget.get("_editor");
    if (String(picked) === this.#picked) return;
    this.#picked = String(picked);
    this.#list.mark("wb-lit", isIn(picked));
    const wasClickedHere = this.#picked === this.#clicked; // then its lines are already in view
    this.#clicked = undefined;
    if (wasClickedHere) return;
    this.#choose(0);
    this.#revealPicked();
  }

  /** @param {Line | undefined} line */
  #point(line) {
    this.#widget.point({ key: line?.keys.at(-1), from: "code" });
    if (this.#tab?.machine) this.#drawFoot(line?.cuda || this.#chosen);
  }

  /** @param {Line | undefined} line */
  #click(line) {
    const isSelectingText = !getSelection()?.isCollapsed;
    if (!line || isSelectingText) return;
    this.#choose(line.cuda ?? 0);
    const key = line.keys.at(-1);
    if (!key || this.#widget.get("_advice").preview) return;
    this.#clicked = key;
    this.#widget.send({ do: "pick", keys: [key] });
  }

  /** @param {number} cuda a line's number, or 0 for none */
  #choose(cuda) {
    this.#chosen = cuda;
    this.#list.mark("wb-chosen", (line) => cuda > 0 && line.cuda === cuda);
    this.#drawFoot(cuda);
  }

  /** @param {number} cuda */
  #drawFoot(cuda) {
    const tab = this.#tab;
    const machine = tab?.machine;
    const isLinked = this.#isCuda && tab?.name === "source";
    this.#foot.hidden = !machine && !(isLinked && cuda);
    if (this.#foot.hidden) return;
    if (!cuda) {
      fill(
        this.#foot,
        muted(`For ${machine?.arch}. Point at an instruction for its line of CUDA, and click to follow it.`),
      );
      return;
    }
    const others = LINKED_TABS.filter(([name]) => name !== tab?.name);
    const jumps = others.map(([name, title]) =>
      button("wb-button", title, () => this.#open(name), { "aria-label": `Show in ${title}`, "data-local": true }),
    );
    const text = machine ? h("code", { innerHTML: machine.source[cuda - 1] }) : h("code");
    text.title = text.textContent;
    const isCompiledAway = machine && !this.#lines.some((line) => line.cuda === cuda);
    const note = isCompiledAway && h("span.wb-bad", {}, "no instructions");
    fill(this.#foot, muted(`line ${cuda}`), text, note, cuda === this.#chosen && jumps);
  }
}
