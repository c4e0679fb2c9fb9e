import { h } from "../../common/dom.js";
import { counted, distinctInOrder, range } from "../../common/numbers.js";
import { drawing, s, text } from "../../common/svg.js";
import { legend, swatch } from "./legend.js";

/** @import { Banks, Coalescing, Word } from "../../protocol.js" */

const WIDTH = 528;
const LANES = { top: 22, height: 18 };
const SECTORS = { top: 150, height: 26 };
const BANK_WIDTH = 15.5;
const BANK_BYTES = 4;

/**
 * The width of a sector, and the left edge of each. They are centred, with a gap where any are skipped.
 * @param {number[]} sectors in order
 */
function placeSectors(sectors) {
  const places = [0]; // in widths of a sector
  for (let at = 1; at < sectors.length; at++) {
    const isAdjacent = sectors[at] === sectors[at - 1] + 1;
    places.push(places[at - 1] + (isAdjacent ? 1 : 1.35));
  }
  const length = places[places.length - 1] + 1;
  const size = WIDTH / Math.max(length, 4);
  const start = (WIDTH - size * length) / 2;
  return { size, lefts: places.map((place) => start + size * place) };
}

/**
 * @param {string} style
 * @param {number} x
 * @param {number} width
 * @param {string} [title]
 */
function bytesElement(style, x, width, title) {
  return s(`rect.${style}`, { x, y: SECTORS.top, width, height: SECTORS.height, title });
}

/**
 * The warp's lanes above, the sectors that they touch below, and a line from each lane to its bytes.
 * @param {Coalescing} request
 */
export function coalescingElements({ addresses, bytes, sector_bytes }) {
  /** @param {number} address */
  const sectorOf = (address) => Math.floor(address / sector_bytes);
  const active = addresses.filter((address) => address !== null);
  const sectors = distinctInOrder(active.flatMap((address) => [sectorOf(address), sectorOf(address + bytes - 1)]));
  const { size, lefts } = placeSectors(sectors);
  const accessWidth = (size * bytes) / sector_bytes;
  /** @param {number} address */
  function x(address) {
    const sectorLeft = lefts[sectors.indexOf(sectorOf(address))];
    return sectorLeft + (size * (address % sector_bytes)) / sector_bytes;
  }

  const pitch = WIDTH / addresses.length;
  const lanes = addresses.map((address, lane) => {
    const centre = (lane + 0.5) * pitch;
    const cell = [
      s("rect", { x: lane * pitch + 0.75, y: LANES.top, width: pitch - 1.5, height: LANES.height, rx: 2 }),
      text(centre, LANES.top + 9.5, lane),
    ];
    if (address === null) return s("g.wb-lane.wb-idle", { title: `Lane ${lane} is idle` }, cell);
    const line = s("path", {
      d: `M${centre} ${LANES.top + LANES.height}L${x(address) + accessWidth / 2} ${SECTORS.top}`,
    });
    return s("g.wb-lane", { title: `Lane ${lane}: ${bytes} bytes at byte ${address}` }, line, cell);
  });

  const bottom = SECTORS.top + SECTORS.height;
  const labelEvery = Math.ceil(56 / size);
  const box = { x: -4, y: 0, width: WIDTH + 8, height: bottom + 42 };
  const picture = drawing("A warp's lanes and the sectors that they touch", box, [
    text(WIDTH / 2, 9, "the lanes of one warp"),
    lanes,
    sectors.map((sector, at) => bytesElement("wb-wasted", lefts[at], size, `Sector ${sector}`)),
    active.map((address) => bytesElement("wb-read", x(address), accessWidth)),
    sectors.map((_, at) => bytesElement("wb-sector", lefts[at], size)),
    sectors.map((sector, at) => at % labelEvery === 0 && text(lefts[at], bottom + 10, sector * sector_bytes, "start")),
    text(WIDTH / 2, bottom + 30, `byte address, in ${counted(sectors.length, "sector")} of ${sector_bytes} bytes`),
  ]);
  const keys = legend(swatch("wb-read", "used"), swatch("wb-wasted", "moved and not used"));
  return [h("div.wb-figure-box", {}, picture), keys];
}

/**
 * A column for each bank, and a row for each 128 bytes that the warp touches.
 * @param {Banks} request
 */
export function banksElements({ words, banks: count }) {
  const banks = range(count);
  const rows = distinctInOrder(words.map(({ row }) => row));
  const isCrowded = rows.length > 16;
  const rowHeight = isCrowded ? 9 : 16;
  /** @param {number} bank */
  const centreOf = (bank) => (bank + 0.47) * BANK_WIDTH;

  /**
   * @param {string} style
   * @param {number} bank
   * @param {number} at the row's position among those drawn
   * @param {string} [title]
   */
  function cell(style, bank, at, title) {
    const place = { x: bank * BANK_WIDTH, y: at * rowHeight, width: BANK_WIDTH - 1, height: rowHeight - 1 };
    return s(`rect.${style}`, { ...place, title });
  }

  /** @param {Word} word */
  function wordElements({ row, bank, lanes, turn }) {
    const at = rows.indexOf(row);
    const isShared = lanes.length > 1;
    const served = `Bank ${bank}, for ${isShared ? "lanes" : "lane"} ${lanes.join(", ")}`;
    const square = turn
      ? cell("wb-conflict", bank, at, `${served}: it waits its turn`)
      : cell("wb-read", bank, at, served);
    const label = isShared ? `${lanes[0]}+` : lanes[0];
    return [square, text(centreOf(bank), (at + 0.5) * rowHeight, label, "middle", "wb-in-cell")];
  }

  const grid = rows.map((row, at) => {
    const isLabelled = !isCrowded || at % 4 === 0;
    const address = isLabelled && text(-6, (at + 0.5) * rowHeight, row * count * BANK_BYTES, "end");
    return [address, banks.map((bank) => cell("wb-untouched", bank, at))];
  });
  const width = count * BANK_WIDTH;
  const box = { x: -46, y: -36, width: width + 50, height: rows.length * rowHeight + 40 };
  const picture = drawing("The banks that a warp touches", box, [
    text(width / 2, -26, "bank"),
    text(-6, -9, "byte", "end"),
    banks.map((bank) => bank % 4 === 0 && text(centreOf(bank), -9, bank)),
    grid,
    words.map(wordElements),
  ]);
  const keys = legend(
    swatch("wb-read", "served at once"),
    swatch("wb-conflict", "waits for its bank"),
    h("span", {}, "numbers are lanes"),
  );
  return [h("div.wb-figure-box", {}, picture), keys];
}
