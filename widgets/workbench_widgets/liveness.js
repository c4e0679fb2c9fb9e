import { fill, h, iconButton, prose } from "./common/dom.js";

/** @import { Connection } from "./common/connection.js" */
/** @import { Exchange } from "./common/exchange.js" */
/** @import { Contact } from "./common/types.js" */

/** @type {Record<Exclude<Contact, "live" | "replaced">, [headline: string, advice: string]>} */
const NOTICES = {
  busy: ["The kernel is busy.", "Clicks wait for the running cell to finish."],
  silent: [
    "Waiting for the kernel.",
    "Clicks wait for a running cell. If the kernel was restarted, run the cell again.",
  ],
  reconnecting: ["Reconnecting to the kernel.", "Clicks wait until it is back."],
  disconnected: ["The connection to the kernel is lost.", "Reload the page, or run the cell again."],
  gone: ["This workbench's Python kernel has stopped.", "Run the cell again to go on."],
};
// Tabs, and what is marked `data-local`, work with no Python.
const CONTROLS = ":is(button, input, select, textarea):not([role=tab], [data-local], [data-local] *)";

/**
 * @param {Contact} contact
 * @param {string} lostName
 * @returns {[headline: string, advice: string] | null}
 */
function wordsFor(contact, lostName) {
  if (contact === "replaced") {
    return ["Another workbench has replaced this one.", "Run the cell again to show the new one."];
  }
  if (contact !== "live") return NOTICES[contact];
  if (!lostName) return null;
  return [
    `\`${lostName}\` is now another workbench.`,
    `This one still works, but \`${lostName}.schedule\` does not follow it. Run the cell again for one that it does.`,
  ];
}

/**
 * Disable the controls in `root`, and those that are drawn later. Returns the way to undo that.
 * @param {HTMLElement} root
 */
function disableControls(root) {
  /** @type {Set<Element>} */
  const disabled = new Set();
  function disable() {
    for (const control of root.querySelectorAll(`${CONTROLS}:enabled`)) {
      control.toggleAttribute("disabled", true);
      disabled.add(control);
    }
  }
  const redrawn = new MutationObserver(disable);
  redrawn.observe(root, { subtree: true, childList: true, attributeFilter: ["disabled"] });
  disable();
  return () => {
    redrawn.disconnect();
    for (const control of disabled) control.removeAttribute("disabled");
  };
}

/**
 * The banner that says why clicks wait or would be lost. In the second case it also makes the widget `.wb-stale`.
 * @param {Connection} widget
 * @param {Exchange} exchange
 */
export function livenessBanner(widget, exchange) {
  const banner = h("div.wb-liveness", { "aria-live": "polite", "data-local": true });
  /** @type {(() => void) | null} */
  let enableControls = null;
  let dismissedName = "";
  let drawn = "";

  function draw() {
    const { contact, isStale } = exchange;
    const { lost_name = "" } = widget.get("_pulse");
    const lostName = lost_name === dismissedName ? "" : lost_name;
    if (drawn === `${contact} ${lostName}`) return;
    drawn = `${contact} ${lostName}`;

    widget.root.classList.toggle("wb-stale", isStale);
    enableControls?.();
    enableControls = isStale ? disableControls(widget.root) : null;

    const words = wordsFor(contact, lostName);
    banner.hidden = !words;
    banner.dataset.contact = contact;
    if (!words) return fill(banner);
    const [headline, advice] = words;
    const text = h("p", { role: isStale ? "alert" : "note" }, h("strong", {}, prose(headline)), " ", prose(advice));
    function dismiss() {
      dismissedName = lostName;
      draw();
    }
    fill(banner, text, contact === "live" && iconButton("×", "Dismiss", dismiss));
  }
  exchange.onContact(draw);
  widget.watch(["_pulse"], draw);
  return banner;
}
