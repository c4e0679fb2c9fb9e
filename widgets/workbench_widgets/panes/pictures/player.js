import { button, h, setAria } from "../../common/dom.js";
import { clamp } from "../../common/numbers.js";

const PLAY_MILLISECONDS = 9000; // for all the steps, if each can still be seen

/**
 * The slider and its play button. Nothing here goes to Python.
 * @param {number} steps
 * @param {(step: number) => string} show draws a step, or the whole if it gets `steps`, and says what it has drawn
 */
export function playerElement(steps, show) {
  const words = h("span.wb-what.wb-muted");
  const slider = h("input", {
    type: "range",
    min: "0",
    max: String(steps),
    "aria-label": "Execution step",
    "data-key": "slider",
  });
  const play = button("wb-button", "Play", toggle, { "data-key": "play" });
  /** @type {number | undefined} */
  let timer;

  /** @param {number} step */
  function go(step) {
    slider.valueAsNumber = step;
    const description = show(step);
    words.textContent = description;
    words.title = description;
    setAria(slider, "valuetext", description);
  }

  function pause() {
    clearInterval(timer);
    timer = undefined;
    play.textContent = "Play";
  }

  function tick() {
    go(slider.valueAsNumber + 1);
    if (slider.valueAsNumber === steps || !slider.isConnected) pause();
  }

  function toggle() {
    if (timer) return pause();
    if (slider.valueAsNumber === steps) go(0);
    play.textContent = "Pause";
    timer = setInterval(tick, clamp(PLAY_MILLISECONDS / steps, 60, 600));
  }

  slider.oninput = () => {
    pause();
    go(slider.valueAsNumber);
  };
  go(steps);
  return h("div.wb-player", { "data-local": true }, play, slider, words);
}
