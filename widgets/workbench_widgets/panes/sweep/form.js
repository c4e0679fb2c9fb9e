import { fill, h, hasFocus } from "../../common/dom.js";

/** @import { SweepForm, SweepOption, TypedAxis } from "../../protocol.js" */

/**
 * @param {SweepOption[]} options
 * @param {string} chosen
 */
function optionGroups(options, chosen) {
  return [...new Set(options.map(({ group }) => group))].map((label) => {
    const own = options.filter(({ group }) => group === label);
    const entries = own.map(({ key, label }) => h("option", { value: key, selected: key === chosen }, label));
    return h("optgroup", { label }, entries);
  });
}

/** The one or two factors to sweep, each with its values. */
export class AxisFields {
  #axes = ["First", "Second"].map((which) => ({
    select: h("select", { "aria-label": `${which} factor` }),
    values: h("input", {
      type: "text",
      spellcheck: false,
      placeholder: "the usual values",
      title: "The values to try, such as 4, 8, 16",
      "aria-label": `${which} factor's values`,
    }),
  }));
  #drawn = "";
  element = h(
    "div.wb-sweep-axes",
    {},
    this.#axes.map(({ select, values }) => [select, values]),
  );

  /** @param {() => void} changed */
  constructor(changed) {
    for (const { select, values } of this.#axes) {
      select.onchange = () => {
        values.value = "";
        this.#dropClash();
        changed();
      };
      values.onchange = changed;
    }
  }

  /** @returns {TypedAxis[]} */
  get axes() {
    const chosen = this.#axes.filter(({ select }) => select.value);
    return chosen.map(({ select, values }) => [select.value, values.value]);
  }

  /**
   * @param {SweepForm} form
   * @param {boolean} isLocked
   */
  draw({ options, axes }, isLocked) {
    const [first, second] = this.#axes;
    // Filling a menu again would close it under the user's hand.
    const identity = JSON.stringify([options, axes.map(([key]) => key)]);
    if (identity !== this.#drawn) {
      this.#drawn = identity;
      const leader = options.find(({ key }) => key === axes[0]?.[0]);
      const partners = options.filter((option) => option !== leader && option.is_knob === leader?.is_knob);
      fill(first.select, optionGroups(options, leader?.key ?? ""));
      fill(second.select, h("option", { value: "" }, "no second factor"), optionGroups(partners, axes[1]?.[0] ?? ""));
    }
    for (const [position, { select, values }] of this.#axes.entries()) {
      const [key, text] = axes[position] ?? ["", ""];
      // What is being typed stays, for as long as Python's text does.
      const given = JSON.stringify([key, text]);
      if (given !== values.dataset.given || (!values.value && !hasFocus(values))) values.value = text;
      values.dataset.given = given;
      values.style.visibility = key ? "" : "hidden";
      select.title = options.find((option) => option.key === key)?.group ?? "";
      select.disabled = isLocked;
      values.disabled = isLocked;
    }
  }

  /** The second must be another factor, or with a knob, another knob. */
  #dropClash() {
    const [first, second] = this.#axes.map(({ select }) => select);
    /** @param {string} key */
    const kindOf = (key) => key.split(":")[0];
    if (first.value === second.value || kindOf(first.value) !== kindOf(second.value)) second.value = "";
  }
}
