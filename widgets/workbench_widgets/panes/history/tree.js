import { closest, focus, h, patch } from "../../common/dom.js";
import { s } from "../../common/svg.js";
import { DrawnRow, laneCentre, ROW_HEIGHT } from "./row.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { TreeRow } from "../../protocol.js" */

const PADDING = 8; // above and below the rows, together
const BEND = 9;
const SETTLE_MILLISECONDS = 300; // rows that are only scrolled past get no estimate
const SPARE_ROWS = 6; // only the rows in view are in the page, so a long history costs no more than a short one

/**
 * The positions of the rows from the start down to the `current` one.
 * @param {TreeRow[]} rows
 * @param {number} current
 */
function branchOf(rows, current) {
  /** @type {Set<number>} */
  const positions = new Set();
  /** @type {number | null} */
  let position = current;
  while (position !== null && rows[position]) {
    positions.add(position);
    position = rows[position].above;
  }
  return positions;
}

/**
 * The lines from each row to its parent's, of those that cross the rows from `first` to `last`.
 * @param {TreeRow[]} rows
 * @param {number} first
 * @param {number} last
 * @param {Set<number>} branch
 */
function edgesElement(rows, first, last, branch) {
  let taken = "";
  let aside = "";
  for (const [position, { above, lane }] of rows.entries()) {
    if (above === null || position < first || above > last) continue;
    const from = laneCentre(rows[above].lane);
    const to = laneCentre(lane);
    const y = (position + 0.5) * ROW_HEIGHT;
    const start = `M${from} ${(above + 0.5) * ROW_HEIGHT}`;
    const end = from === to ? `V${y}` : `V${y - BEND}Q${from} ${y} ${from + BEND} ${y}H${to}`;
    if (branch.has(position)) taken += start + end;
    else aside += start + end;
  }
  const edges = [s("path.wb-edge", { d: aside }), s("path.wb-edge.wb-taken", { d: taken })];
  return s("svg", { "aria-hidden": true, width: 1, height: 1 }, edges);
}

/**
 * The history's rows, with its branches drawn at their left.
 * @param {Connection} widget
 */
export function treeElement(widget) {
  const sheet = h("div.wb-sheet");
  const list = h("div.wb-scroll.wb-tree", { role: "group", "aria-label": "Steps" }, sheet);
  /** @type {TreeRow[]} */
  let rows = [];
  /** @type {Map<string, DrawnRow>} */
  let drawn = new Map();
  let currentStep = -1;
  let currentRow = -1;
  let leastTime = Infinity;
  let reported = "";
  let reporting = 0;
  // Kept here, since asking the list for them would lay out the page in the middle of a redraw.
  let scrolled = 0;
  let height = 0;
  let scrolling = 0;

  /** Python estimates the rows that are in view, and not all of a long history. */
  function reportRowsInView() {
    if (!widget.get("_estimate").applies) return;
    const first = Math.floor(scrolled / ROW_HEIGHT);
    const inView = rows.slice(first, first + Math.ceil(height / ROW_HEIGHT) + 1);
    const steps = inView.filter((row) => !row.open && !row.latency).map((row) => row.number);
    if (String(steps) !== reported) widget.send({ do: "rows", steps });
    reported = String(steps);
  }

  function draw() {
    const branch = branchOf(rows, currentRow);
    const first = Math.max(Math.floor(scrolled / ROW_HEIGHT) - SPARE_ROWS, 0);
    const last = first + Math.ceil(height / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const before = drawn;
    drawn = new Map();
    for (const [offset, row] of rows.slice(first, last).entries()) {
      const position = first + offset;
      const identity = DrawnRow.identity(row, position);
      const shown = before.get(identity) ?? new DrawnRow(widget, row, position);
      // A heading is on the branch if its first step is.
      const isOnBranch = branch.has(row.open ? position + 1 : position);
      shown.update(row, { isCurrent: position === currentRow, isOnBranch, isFastest: row.us === leastTime });
      drawn.set(identity, shown);
    }
    const elements = [...drawn.values()].map(({ element }) => element);
    patch(sheet, [edgesElement(rows, first, last, branch), ...elements]);
    clearTimeout(reporting);
    reporting = setTimeout(reportRowsInView, SETTLE_MILLISECONDS);
  }

  /** @param {number} position */
  function scrollTo(position) {
    const top = position * ROW_HEIGHT;
    if (top < scrolled || top + ROW_HEIGHT + PADDING > scrolled + height) {
      const end = rows.length * ROW_HEIGHT + PADDING - height;
      const below = Math.min(2 * ROW_HEIGHT, height); // the next row too, if there is room
      scrolled = Math.max(Math.min(top + below - height, end), 0);
      cancelAnimationFrame(scrolling);
      scrolling = requestAnimationFrame(() => {
        scrolling = 0;
        list.scrollTop = scrolled;
      });
    }
    draw();
  }

  list.onscroll = () => {
    if (scrolling || Math.abs(list.scrollTop - scrolled) < 1) return;
    scrolled = list.scrollTop;
    draw();
  };
  list.onkeydown = (event) => {
    const at = Number(closest(event.target, ".wb-node")?.dataset.row);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[event.key];
    if (to === undefined || !rows[to]) return;
    event.preventDefault();
    scrollTo(to);
    focus(sheet.querySelector(`[data-row="${to}"] .wb-step`));
  };
  widget.watch(["_tree", "_node", "_row_estimates"], () => {
    const { number } = widget.get("_node");
    const moved = number !== currentStep;
    rows = widget.get("_tree").rows;
    currentStep = number;
    currentRow = rows.findIndex((row) => row.number === number && !row.open);
    leastTime = rows.reduce((least, row) => Math.min(least, row.us ?? Infinity), Infinity);
    sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    // A result that arrives must not undo the user's scrolling to another step.
    if (moved) scrollTo(currentRow);
    else draw();
  });
  const observer = new ResizeObserver(() => {
    height = list.clientHeight;
    scrolled = list.scrollTop;
    scrollTo(currentRow);
  });
  observer.observe(list);
  widget.onClose(() => observer.disconnect());
  widget.onClose(() => clearTimeout(reporting));
  return list;
}
