import { h } from "./common/dom.js";

/**
 * How light a CSS colour is, from 0 to 1, or null if it hardly covers what is behind it.
 * @param {string} colour in any notation, which is why a canvas reads it
 */
function lightness(colour) {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  if (!canvas) return null;
  canvas.fillStyle = colour;
  canvas.fillRect(0, 0, 1, 1);
  const [red, green, blue, alpha] = canvas.getImageData(0, 0, 1, 1).data;
  return alpha < 128 ? null : (0.2126 * red + 0.7152 * green + 0.0722 * blue) / 255;
}

/**
 * An element and all that are around it, through shadow roots too.
 * @param {Element} element
 */
function* outwardsFrom(element) {
  /** @type {Node | null} */
  let node = element;
  while (node) {
    if (node instanceof Element) yield node;
    node = node instanceof ShadowRoot ? node.host : node.parentNode;
  }
}

/** @param {Element} host */
function isOnDark(host) {
  // VS Code puts every widget on white, whatever its theme.
  const { vscodeThemeKind } = document.body.dataset;
  if (vscodeThemeKind) return !vscodeThemeKind.endsWith("light");
  for (const element of outwardsFrom(host)) {
    const background = lightness(getComputedStyle(element).backgroundColor);
    if (background !== null) return background < 0.5;
  }
  // An output's own frame may be transparent. Its text still suits what is behind it.
  return (lightness(getComputedStyle(host).color) ?? 0) > 0.5;
}

/**
 * Keep `data-theme` on `root` at "dark" or "light", by the colours around `host`. Returns the way to stop.
 * @param {HTMLElement} root
 * @param {HTMLElement} host
 */
export function followTheme(root, host) {
  function update() {
    if (host.isConnected) root.dataset.theme = isOnDark(host) ? "dark" : "light";
  }
  // No event tells of a new style sheet, but the colour that this inherits then makes a transition.
  const probe = h("span", { style: "position: absolute; transition: color 1ms", ontransitionend: update });
  host.append(probe);
  const restyled = new MutationObserver(update);
  for (const element of [document.documentElement, document.body]) restyled.observe(element, { attributes: true });
  // A view is drawn before it is put in the page, and a notebook takes out cells that are far from view.
  const placed = new ResizeObserver(update);
  placed.observe(root);

  root.dataset.theme = isOnDark(host.isConnected ? host : document.body) ? "dark" : "light";
  return () => {
    restyled.disconnect();
    placed.disconnect();
  };
}
