import { h } from "../../common/dom.js";

/** @import { MachineCode, MachineLaunch } from "../../protocol.js" */
/** @import { Line } from "./lines.js" */

// Blank lines, comments, and the directives with which the disassembler heads a function.
const NOT_SHOWN = /^\s*($|\/\/|\.(section|align|global|type|size|other|weak|text\.))/;
const INSTRUCTION = /^([0-9a-f]{4,} {2}| {2})(@\S+ )?([A-Za-z][\w.:]*)(.*)$/;
const NUMBER = /((?<![\w$%.])-?(?:0x[0-9a-f]+|0[fd][0-9A-F]+|\d[\d.e+-]*))/;

/**
 * The line without the tools' wide columns, so that an instruction fits a narrow pane.
 * @param {string} text
 */
function narrowed(text) {
  const squeezed = text.replace(/\s+/g, " ").replace(/ ;$/, ";");
  return squeezed.replace(/^ /, "  ").replace(/^ {2}\/\*(\w+)\*\/ /, "$1  ");
}

/**
 * @param {string[]} texts the lines of the whole listing
 * @param {MachineCode} machine
 * @param {MachineLaunch} launch
 */
export function launchLines(texts, { keys }, { start, source_lines, main_loop }) {
  /** @type {Line[]} */
  const lines = [];
  for (const [position, cuda] of source_lines.entries()) {
    const text = texts[start + position];
    if (NOT_SHOWN.test(text)) continue;
    const isInMainLoop = main_loop && main_loop.start <= position && position < main_loop.stop;
    lines.push({
      text: narrowed(text),
      gutter: cuda ? String(cuda) : "",
      keys: keys[cuda - 1] ?? [],
      cuda,
      kind: isInMainLoop ? "wb-main-loop" : undefined,
    });
  }
  return lines;
}

/** @param {string} text */
export function paintAssembly(text) {
  const found = INSTRUCTION.exec(text);
  if (!found) return [h(text.endsWith(":") ? "span.wb-builtin" : "span.wb-muted", {}, text)];
  const [, address, predicate = "", opcode, operands] = found;
  const parts = operands.split(NUMBER).map((part, position) => (position % 2 ? h("span.wb-number", {}, part) : part));
  return [
    h("span.wb-muted", {}, address),
    h("span.wb-meta", {}, predicate),
    h("span.wb-keyword", {}, opcode),
    ...parts,
  ];
}
