import { button, h, menu } from "../../common/dom.js";

/** @import { MachineLaunch } from "../../protocol.js" */

/**
 * The bar over PTX and SASS: which launch, the way to its main loop, and that loop's instruction mix.
 * @param {MachineLaunch[]} launches
 * @param {MachineLaunch} shown
 * @param {(name: string) => void} choose
 * @param {() => void} goToMainLoop
 */
export function launchBar(launches, shown, choose, goToMainLoop) {
  const names = launches.map(({ name }) => /** @type {[string, string]} */ ([name, name]));
  const launchMenu = launches.length > 1 && menu("Launch", names, shown.name, choose);
  if (launchMenu) launchMenu.dataset.local = "true";
  const loop = shown.main_loop
    ? button("wb-button", "Main loop", goToMainLoop, { title: "Go to the main loop", "data-local": true })
    : h("span", { title: "No loop is left around the busiest statement, so all instructions count." }, "No main loop");
  return h("div.wb-code-bar", {}, launchMenu, loop, mixElement(shown));
}

/**
 * A line of the commonest kinds, which opens to all of them.
 * @param {MachineLaunch} launch
 */
function mixElement({ mix }) {
  const total = mix.reduce((sum, [, count]) => sum + count, 0);
  const kinds = mix.map(([kind, count]) =>
    h("span", { title: `${Math.round((100 * count) / total)}%` }, h("b", {}, count.toLocaleString("en")), ` ${kind} `),
  );
  const all = h("span.wb-muted", {}, `${total.toLocaleString("en")} instructions: `);
  const element = button(
    "wb-mix",
    [all, kinds],
    () => {
      element.ariaExpanded = String(element.ariaExpanded !== "true");
    },
    { "aria-expanded": false, title: "The instruction mix. Click for all of it.", "data-local": true },
  );
  return element;
}
