import {
  button,
  closest,
  fill,
  fillTabs,
  h,
  placeholder,
  reveal,
  setAria,
  tabListElement,
  working,
} from "../../common/dom.js";
import { picturesElement } from "../pictures/pictures.js";
import { copyText, download } from "./exporting.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { CodeTab, Key } from "../../protocol.js" */

// The positions of the tabs after the three of code.
const REPORT = 3;
const PICTURES = 4;

/**
 * What a tab that has no lines of code shows.
 * @param {Connection} widget
 * @param {CodeTab | undefined} tab
 */
function otherContent(widget, tab) {
  if (!tab) return working("compiling");
  if (tab.html) return h("div.wb-report", { innerHTML: tab.html });
  const bind = () => widget.send({ do: "bind", stamp: widget.get("_toolbar").stamp });
  const canBind = tab.unbuilt && widget.get("_advice").can_bind;
  const offer = canBind && button("wb-button.wb-primary", "Bind it for me", bind);
  return placeholder(tab.heading ?? "", tab.message ?? "", offer);
}

/**
 * The panel under the tabs. Its lines are tied to the graph's loops and blocks, both ways.
 * @param {Connection} widget
 */
function listingElement(widget) {
  const panel = h("div.wb-scroll", { role: "tabpanel", tabIndex: 0 });
  /** @type {HTMLElement[]} */
  let lines = [];
  /** @type {Key[][]} */
  let keys = [];
  let clicked = false; // then the lit lines are already in view

  /** @param {EventTarget | null} target */
  function innermostKey(target) {
    const line = closest(target, ".wb-line");
    if (!line) return undefined;
    return keys[Number(line.dataset.line) - 1]?.at(-1);
  }

  /**
   * Give a class to the lines of the `wanted` loops and blocks alone, and return those lines.
   * @param {string} mark
   * @param {Key[]} wanted
   */
  function light(mark, wanted) {
    const lit = [];
    for (const [position, line] of lines.entries()) {
      const isLit = (keys[position] ?? []).some((key) => wanted.includes(key));
      line.classList.toggle(mark, isLit);
      if (isLit) lit.push(line);
    }
    return lit;
  }

  /** Returns whether any line belongs to what is picked. */
  function showPicked() {
    const { picked } = widget.get("_editor");
    const lit = light("wb-lit", picked);
    if (lit.length && !clicked) {
      // Lowering can lift part of a loop's body out in front of it, so the loop's own line is the one to show.
      const own = lit.find((line) => picked.includes(innermostKey(line) ?? ""));
      const left = panel.scrollLeft;
      reveal(panel, own ?? lit[0], 48);
      panel.scrollLeft = left;
    }
    clicked = false;
    return lit.length > 0;
  }

  /** Helpers come before the kernel, and the kernel is what the user wants to read. */
  function scrollToKernel() {
    const start = lines.findIndex((line) => /__global__|__kernel/.test(line.textContent));
    if (start >= 0) panel.scrollTop = lines[Math.max(start - 1, 0)].offsetTop - 4;
  }

  /** @param {CodeTab | undefined} tab */
  function show(tab) {
    keys = tab?.keys ?? [];
    lines = (tab?.lines ?? []).map((html, at) => h("div.wb-line", { innerHTML: html || "\n", "data-line": at + 1 }));
    fill(panel, tab?.lines ? h("div.wb-lines", {}, lines) : otherContent(widget, tab));
    const anyPicked = showPicked();
    if (!anyPicked && !panel.scrollTop) scrollToKernel();
  }

  panel.onmouseover = (event) => widget.point({ key: innermostKey(event.target), from: "code" });
  panel.onmouseleave = () => widget.point({});
  panel.onclick = (event) => {
    const key = innermostKey(event.target);
    const isSelectingText = !getSelection()?.isCollapsed;
    if (!key || widget.get("_advice").preview || isSelectingText) return;
    clicked = true;
    widget.send({ do: "pick", keys: [key] });
  };
  widget.onPoint(({ key, from }) => light("wb-pointed", key && from !== "code" ? [key] : []));
  widget.watch(["_editor"], showPicked);
  return { panel, show };
}

/** @param {Connection} widget */
export function codePane(widget) {
  const tabList = tabListElement("Code");
  const { panel, show } = listingElement(widget);
  const pictures = picturesElement(widget);
  let chosen = widget.get("_pictures").open ? PICTURES : 0;
  /** @type {number | null} */
  let dismissed = null; // the refusal whose picture the user has turned away from
  /** @type {{ tab: CodeTab | undefined, canBind: boolean } | undefined} */
  let drawn;

  const copy = button("wb-quiet", "Copy", async () => {
    await copyText(drawn?.tab?.text ?? "", copy);
    copy.textContent = "Copied";
    setTimeout(() => copy.replaceChildren("Copy"), 1500);
  });
  const save = button("wb-quiet", "Download", () => {
    const tab = drawn?.tab;
    if (tab?.file && tab.text) download(tab.file, tab.text);
  });
  const tools = h("span.wb-tools", {}, copy, save);

  /**
   * A tab, if it has come, and the state that it is of.
   * @param {number} position
   */
  function tabAt(position) {
    if (position === REPORT) {
      const report = widget.get("_report");
      return { stamp: report.stamp, tab: report.stamp === undefined ? undefined : report };
    }
    const code = widget.get("_code");
    return { stamp: code.stamp, tab: code.tabs?.[position] };
  }

  function draw() {
    const toolbar = widget.get("_toolbar");
    const { refusal } = widget.get("_pictures");
    const titles = [toolbar.dialect, "Loops", "Python", "Report", "Pictures"];
    const active = refusal && refusal !== dismissed ? PICTURES : chosen;
    fillTabs(tabList, titles, active, (position) => {
      chosen = position;
      dismissed = refusal;
      panel.scrollTo(0, 0);
      draw();
    });
    panel.hidden = active === PICTURES;
    tools.hidden = active === PICTURES;
    pictures.show(active === PICTURES);
    if (active === PICTURES) return;

    if (active === REPORT) widget.want("report", toolbar.stamp);
    const { stamp, tab } = tabAt(active);
    // The code of the last step stays, dimmed, until this one's is ready.
    const isStale = stamp !== toolbar.stamp;
    setAria(panel, "busy", isStale);
    setAria(panel, "label", titles[active]);
    copy.disabled = isStale || !tab?.text;
    save.disabled = copy.disabled;
    const canBind = widget.get("_advice").can_bind;
    if (drawn && drawn.tab === tab && drawn.canBind === canBind) return;
    drawn = { tab, canBind };
    show(tab);
  }

  widget.watch(["_code", "_report", "_toolbar", "_advice", "_pictures"], draw);
  const head = h("div.wb-head", {}, tabList, tools);
  return h("section.wb-pane.wb-code", { "aria-label": "Code" }, head, h("div.wb-fill", {}, panel, pictures.element));
}
