import { button, h } from "../../common/dom.js";
import { s } from "../../common/svg.js";

/** @import { CodeTab } from "../../protocol.js" */

const ICONS = {
  Copy: "M5.5 5.5h8v8h-8zM10.5 5.5v-3h-8v8h3",
  Copied: "M2.5 8.5l4 4 7-8",
  "Not copied": "M3.5 3.5l9 9M12.5 3.5l-9 9",
  Download: "M8 2v8.5M4.5 7.5l3.5 3.5 3.5-3.5M2.5 13.5h11",
};

/**
 * A button's content. Where the head is narrow, only its icon shows.
 * @param {keyof typeof ICONS} label
 */
function labelled(label) {
  const icon = s("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, s("path", { d: ICONS[label] }));
  return [icon, h("span", {}, label)];
}

/**
 * @param {string} name
 * @param {string} text
 * @param {HTMLElement} near the button that was pressed
 */
function download(name, text, near) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  // VS Code sees only the clicks on links that are in the document.
  const link = h("a", { href, download: name, hidden: true });
  near.after(link);
  link.click();
  link.remove();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * Returns whether it worked.
 * @param {string} text
 * @param {HTMLElement} near the button that was pressed, which keeps the focus
 */
async function copyText(text, near) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Browsers give the clipboard only to https and localhost, and a sandboxed frame may be refused it.
    const area = h("textarea", { value: text });
    near.after(area);
    area.select();
    const isCopied = document.execCommand("copy");
    area.remove();
    near.focus();
    return isCopied;
  }
}

/** Copy and Download. `offer` gives them a tab, or with none turns them off. */
export function exportButtons() {
  /** @type {CodeTab | undefined} */
  let offered;

  async function onCopy() {
    const isCopied = await copyText(offered?.text ?? "", copy);
    copy.replaceChildren(...labelled(isCopied ? "Copied" : "Not copied"));
    setTimeout(() => copy.replaceChildren(...labelled("Copy")), 1500);
  }

  function onSave() {
    if (offered?.file && offered.text) download(offered.file, offered.text, save);
  }

  const copy = button("wb-quiet.wb-export", labelled("Copy"), onCopy, { title: "Copy", "data-local": true });
  const save = button("wb-quiet.wb-export", labelled("Download"), onSave, { "data-local": true });

  /** @param {CodeTab | undefined} tab */
  function offer(tab) {
    offered = tab;
    copy.disabled = !tab?.text;
    save.disabled = !tab?.text;
    save.title = `Download ${tab?.file ?? ""}`.trim();
  }

  return { element: h("span.wb-tools", {}, copy, save), offer };
}
