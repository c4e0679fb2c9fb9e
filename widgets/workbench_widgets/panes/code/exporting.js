import { h } from "../../common/dom.js";

/**
 * @param {string} name
 * @param {string} text
 */
export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * @param {string} text
 * @param {HTMLElement} near the button that was pressed, which keeps the focus
 */
export async function copyText(text, near) {
  // Browsers give the clipboard only to https and localhost.
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const area = h("textarea", { value: text });
  near.after(area);
  area.select();
  document.execCommand("copy");
  area.remove();
  near.focus();
}
