import { fill, fillTabs, h, menu, muted, placeholder, setAria, tabListElement, working } from "../../common/dom.js";
import { cacheElements } from "./cache.js";
import { dependencesElement } from "./dependences.js";
import { footprintElements } from "./footprint.js";
import { iterationsElements } from "./iterations.js";
import { banksElements, coalescingElements } from "./warps.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { DependenceKind, DrawnPicture, Picture, PictureKind, PictureOption } from "../../protocol.js" */

/**
 * The pictures of the current step. Python works out only the one on show, and `show` tells it whether any is.
 * @param {Connection} widget
 */
export function picturesElement(widget) {
  const tabList = tabListElement("Pictures");
  const options = h("div.wb-options");
  const panel = h("div.wb-picture", { role: "tabpanel" });
  const element = h("div.wb-pictures", { hidden: true }, h("div.wb-subhead", {}, tabList), options, panel);
  /** @type {Set<DependenceKind>} */
  const hiddenArrows = new Set();
  /** @type {PictureKind | undefined} */
  let drawnKind;
  let drawn = "";

  /** @param {PictureOption} option */
  function optionElement({ name, label, options, value }) {
    const control = menu(label, options, value, (chosen) => widget.send({ do: "picture_option", name, value: chosen }));
    return h("label.wb-field", {}, muted(label), control);
  }

  /** @param {DrawnPicture} picture */
  function paint({ kind, data }) {
    switch (kind) {
      case "iterations":
        return iterationsElements(data, hiddenArrows);
      case "dependences":
        return dependencesElement(widget, data);
      case "footprint":
        return footprintElements(data);
      case "coalescing":
        return coalescingElements(data);
      case "banks":
        return banksElements(data);
      case "cache":
        return cacheElements(data);
    }
  }

  /** @param {Picture | null} picture */
  function content(picture) {
    if (!picture) return working("drawing");
    if ("message" in picture) return placeholder("", picture.message);
    const caption = h("p.wb-caption", {}, picture.data.caption, " ", muted(picture.data.window));
    return [paint(picture), caption];
  }

  function draw() {
    if (element.hidden) return;
    const { open, kinds, kind, picture } = widget.get("_pictures");
    // Another view of this widget may have closed them.
    if (!open) widget.send({ do: "pictures", open: true });
    const names = kinds.map(([name]) => name);
    const titles = kinds.map(([, title]) => title);
    fillTabs(tabList, titles, names.indexOf(kind), (position) => widget.send({ do: "picture", kind: names[position] }));
    setAria(panel, "busy", !picture);
    // The last picture of this kind stays, dimmed, until the next is ready.
    if (!picture && kind === drawnKind) return;
    const identity = JSON.stringify(picture);
    if (picture && identity === drawn) return;
    drawn = identity;
    drawnKind = kind;
    fill(options, picture?.options.map(optionElement));
    fill(panel, content(picture));
  }

  /** @param {boolean} shown */
  function show(shown) {
    const wasShown = !element.hidden;
    if (shown === wasShown) return;
    element.hidden = !shown;
    if (shown) draw();
    else widget.send({ do: "pictures", open: false });
  }

  widget.watch(["_pictures"], draw);
  return { element, show };
}
