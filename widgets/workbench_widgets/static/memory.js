import { h, swatch } from "./dom.js";
import { counted, drawing, roundTicks, s, text } from "./svg.js";

const TOUCHES = ["untouched", "read", "written", "both"];

function arrayElement({ name, scope, shape, count, dimensions, origin: [top, left], cells }, size) {
  const [rows, columns] = [cells.length, cells[0].length];
  const paths = TOUCHES.map(() => []);
  const side = size - (size > 5 ? 1 : 0.5);
  cells.forEach((row, y) => row.forEach((touch, x) => paths[touch].push(`M${x * size} ${y * size}h${side}v${side}h-${side}z`)));
  const marks = [
    text(0, -8, left, "start"),
    columns * size > 40 && text(columns * size, -8, left + columns - 1, "end"),
    dimensions.length > 1 && [text(-4, 5, top, "end"), rows * size > 24 && text(-4, rows * size - 5, top + rows - 1, "end")],
  ];
  const squares = paths.map((parts, touch) => s(`path.wb-${TOUCHES[touch]}`, { d: parts.join("") }));
  const margin = 6 + 7 * String(top + rows - 1).length;
  const picture = drawing(`Footprint in ${name}`, [-margin, -16, margin + Math.max(columns * size, 24) + 2, rows * size + 18], [squares, marks]);
  picture.style.width = picture.style.maxWidth;
  const title = [h("strong", {}, name), h("span.wb-muted", {}, ` ${scope === "global" ? "" : scope}`)];
  const amount = h("div.wb-muted", {}, `${count.toLocaleString("en")} of ${shape.join("×") || 1}`);
  return h("figure", {}, picture, h("figcaption", { style: `margin-left: ${margin}px` }, title, amount));
}

export function footprintElements({ arrays }) {
  const longest = Math.max(...arrays.flatMap(({ cells }) => [cells.length, cells[0].length]));
  const room = arrays.every(({ cells }) => cells.length <= 4) ? 480 : arrays.length > 2 ? 140 : 220;
  const size = Math.min(Math.max(Math.floor(room / longest), 4), 20);
  const used = (touch) => touch && arrays.some(({ cells }) => cells.some((row) => row.includes(touch)));
  const keys = TOUCHES.map((meaning, touch) => used(touch) && swatch(`wb-${meaning}`, meaning.replace("both", "read and written")));
  return [h("div.wb-arrays", {}, arrays.map((array) => arrayElement(array, size))), h("div.wb-keys", {}, keys)];
}

/** The warp's lanes above, the sectors that they touch below, and a line from each lane to its bytes. */
export function coalescingElements({ addresses, bytes, sector_bytes }) {
  const [width, lanesY, sectorsY, height] = [528, 22, 150, 26];
  const active = [...addresses.entries()].filter(([, address]) => address !== null);
  const touched = active.flatMap(([, address]) => [address, address + bytes - 1].map((at) => Math.floor(at / sector_bytes)));
  const sectors = [...new Set(touched)].sort((a, b) => a - b);
  const places = [];
  sectors.forEach((sector, at) => places.push(at && places[at - 1] + (sector === sectors[at - 1] + 1 ? 1 : 1.35)));
  const size = Math.min(width / (places.at(-1) + 1), width / 4);
  const start = (width - size * (places.at(-1) + 1)) / 2;
  const x = (address) =>
    start + size * (places[sectors.indexOf(Math.floor(address / sector_bytes))] + (address % sector_bytes) / sector_bytes);
  const [pitch, span] = [width / addresses.length, (size * bytes) / sector_bytes];
  const box = (style, left, wide, title) => s(`rect.${style}`, { x: left, y: sectorsY, width: wide, height, title });
  const lane = (address, number) =>
    s(
      `g.wb-lane.${address === null ? "wb-idle" : ""}`,
      { title: address === null ? `Lane ${number} is idle` : `Lane ${number}: ${bytes} bytes at byte ${address}` },
      address !== null && s("path", { d: `M${(number + 0.5) * pitch} ${lanesY + 18}L${x(address) + span / 2} ${sectorsY}` }),
      s("rect", { x: number * pitch + 0.75, y: lanesY, width: pitch - 1.5, height: 18, rx: 2 }),
      text((number + 0.5) * pitch, lanesY + 9.5, number),
    );
  const every = Math.ceil(56 / size);
  const picture = drawing("A warp's lanes and the sectors that they touch", [-4, 0, width + 8, sectorsY + height + 42], [
    text(width / 2, 9, "the lanes of one warp"),
    addresses.map(lane),
    sectors.map((sector, at) => box("wb-wasted", start + size * places[at], size, `Sector ${sector}`)),
    active.map(([, address]) => box("wb-read", x(address), span)),
    sectors.map((_, at) => box("wb-sector", start + size * places[at], size)),
    sectors.map((sector, at) => at % every === 0 && text(start + size * places[at], sectorsY + height + 10, sector * sector_bytes, "start")),
    text(width / 2, sectorsY + height + 30, `byte address, in ${counted(sectors.length, "sector")} of ${sector_bytes} bytes`),
  ]);
  const keys = h("div.wb-keys", {}, swatch("wb-read", "used"), swatch("wb-wasted", "moved and not used"));
  return [h("div.wb-figure-box", {}, picture), keys];
}

/** A column for each bank, and a row for each 128 bytes that the warp touches. */
export function banksElements({ words, banks: count }) {
  const rows = [...new Set(words.map(({ row }) => row))].sort((a, b) => a - b);
  const [pitch, rise] = [15.5, rows.length > 16 ? 9 : 16];
  const cell = (style, bank, at, title) =>
    s(`rect.${style}`, { x: bank * pitch, y: at * rise, width: pitch - 1, height: rise - 1, title });
  const banks = [...Array(count).keys()];
  const word = ({ row, bank, lanes, turn }) => {
    const title = `Bank ${bank}, for lane${lanes.length > 1 ? "s" : ""} ${lanes.join(", ")}${turn ? ": it waits its turn" : ""}`;
    return [
      cell(turn ? "wb-conflict" : "wb-read", bank, rows.indexOf(row), title),
      text((bank + 0.47) * pitch, (rows.indexOf(row) + 0.5) * rise, lanes.length > 1 ? `${lanes[0]}+` : lanes[0], "middle", "wb-in-cell"),
    ];
  };
  const picture = drawing("The banks that a warp touches", [-46, -36, count * pitch + 50, rows.length * rise + 40], [
    text((count * pitch) / 2, -26, "bank"),
    text(-6, -9, "byte", "end"),
    banks.map((bank) => bank % 4 === 0 && text((bank + 0.47) * pitch, -9, bank)),
    rows.map((row, at) => [
      (rise > 10 || at % 4 === 0) && text(-6, (at + 0.5) * rise, row * count * 4, "end"),
      ...banks.map((bank) => cell("wb-untouched", bank, at)),
    ]),
    words.map(word),
  ]);
  const keys = [swatch("wb-read", "served at once"), swatch("wb-conflict", "waits for its bank"), h("span", {}, "numbers are lanes")];
  return [h("div.wb-figure-box", {}, picture), h("div.wb-keys", {}, keys)];
}

const brief = (count) => count.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Misses as the program runs, and by array. `before` is null at the start of a history. */
export function cacheElements({ before, after }) {
  const runs = Object.entries({ before, after }).filter(([, run]) => run);
  const [width, height] = [470, 130];
  const [longest, most] = ["accesses", "misses"].map((key) => Math.max(...runs.map(([, run]) => run[key]), 1));
  const [x, y] = [(count) => (count / longest) * width, (count) => height - (count / most) * height];
  function curve([name, { times, arrays }]) {
    const total = (at) => arrays.reduce((sum, { timeline }) => sum + timeline[at], 0);
    return s(`polyline.wb-curve.wb-${name}`, { points: times.map((time, at) => `${x(time)},${y(total(at))}`).join(" ") });
  }
  const picture = drawing("Plot of cache misses", [-52, -22, width + 70, height + 56], [
    roundTicks(most).map((count) => [s("path.wb-gridline", { d: `M0 ${y(count)}H${width}` }), text(-6, y(count), brief(count), "end")]),
    s("path.wb-axis", { d: `M0 0V${height}H${width}` }),
    roundTicks(longest, 6).map((count) => text(x(count), height + 11, brief(count))),
    text(-6, -14, "misses", "end"),
    text(width / 2, height + 26, "accesses so far"),
    runs.map(curve),
  ]);
  const names = [...new Set(runs.flatMap(([, { arrays }]) => arrays.map(({ name }) => name)))];
  function bars(label, missesOf) {
    const bar = ([name, run]) =>
      h("span", {}, h(`span.wb-bar.wb-${name}`, { style: `width: ${(80 * missesOf(run)) / most}%` }), missesOf(run).toLocaleString("en"));
    return [label, h("span", {}, runs.map(bar))];
  }
  const byArray = names.flatMap((name) =>
    bars(h("code", {}, name), ({ arrays }) => arrays.find((array) => array.name === name)?.misses ?? 0),
  );
  const key = ([name, { miss_rate }]) =>
    swatch(`wb-${name}`, `${before ? `${name} this step: ` : ""}${Number((100 * miss_rate).toPrecision(2))}% miss`);
  return [h("div.wb-figure-box", {}, picture), h("div.wb-misses", {}, byArray), h("div.wb-keys", {}, runs.map(key))];
}
