import { Connection } from "./common/connection.js";
import { h } from "./common/dom.js";
import { Exchange } from "./common/exchange.js";
import { followTheme } from "./dark_mode.js";
import { takeKeys } from "./keyboard.js";
import { livenessBanner } from "./liveness.js";
import { page } from "./page.js";
import { keepPosterCurrent, pictureHider, redisplay } from "./snapshot.js";

/** @import { Model } from "./common/types.js" */

// A cell that is moved loses its view and soon gets another. A notebook that is closed loses its kernel connection too.
const RETURN_MS = 1500;
const FIRST_VIEW_MS = 3000; // by when a front end has drawn the widget, or given up

/**
 * Draw a view in `el`. Returns the way to end it.
 * @param {Model} model
 * @param {HTMLElement} el
 */
function drawView(model, el) {
  const root = h("div.wb", { role: "group", "aria-label": "Loop workbench" });
  const exchange = new Exchange(model, el);
  const widget = new Connection(model, root, exchange);
  takeKeys(widget);
  root.append(livenessBanner(widget, exchange));
  el.append(root, pictureHider(widget));
  widget.onClose(followTheme(root, el));
  widget.onClose(() => exchange.close());

  let hasPage = false;
  widget.watch(["_toolbar"], () => {
    if (hasPage || !widget.get("_toolbar").stamp) return;
    hasPage = true;
    root.append(...page(widget));
  });
  return () => widget.close();
}

/** anywidget calls this once for each widget. */
export default function workbench() {
  let views = 0;
  let firstViewTimer = 0;

  /** @param {{ model: Model }} context */
  function initialize({ model }) {
    keepPosterCurrent(model);
    firstViewTimer = setTimeout(() => redisplay(model), FIRST_VIEW_MS);
  }

  /** @param {{ model: Model, el: HTMLElement }} context */
  function render({ model, el }) {
    clearTimeout(firstViewTimer);
    const close = drawView(model, el);
    views++;
    return () => {
      close();
      views--;
      const since = model.get("_pulse").serial ?? 0;
      setTimeout(() => {
        try {
          if (!views) model.send({ do: "hide", since });
        } catch {
          // The channel has closed, so there is nobody to tell.
        }
      }, RETURN_MS);
    };
  }
  return { initialize, render };
}
