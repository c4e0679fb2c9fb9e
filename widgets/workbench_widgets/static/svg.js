/** An SVG element. As with `h`, strings among its children become text. A `title` is its tooltip. */
export function s(tag, { title, ...attributes } = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  if (title) element.append(s("title", {}, title));
  return element;
}

/** A drawing that shrinks to its box, and grows by `most` at most. */
export function drawing(label, [x, y, width, height], children, most = 1) {
  const style = `max-width: ${width * most}px; max-height: ${height * most}px`;
  return s("svg.wb-drawing", { role: "img", "aria-label": label, viewBox: [x, y, width, height].join(" "), style }, children);
}

export function text(x, y, words, anchor = "middle", style = "") {
  return s(`text.${style}`, { x, y, "text-anchor": anchor }, String(words));
}

/** About `count` round numbers from 0 to `most`. */
export function roundTicks(most, count = 4) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most / count, 1)));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => most / size <= count);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, position) => position * step);
}

export const counted = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
