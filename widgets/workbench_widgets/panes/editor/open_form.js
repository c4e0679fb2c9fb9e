import { h } from "../../common/dom.js";
import { fieldElements } from "../../forms/fields.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Form, FormValues, FormVerdict, Outlook } from "../../protocol.js" */

const TYPING_PAUSE_MS = 150;

/**
 * Grey a tab, a chip or an option, with the reason on hover. It can still be tried, to see the counter-example.
 * @param {HTMLElement} element
 * @param {string} [reason]
 */
export function grey(element, reason = "") {
  element.classList.toggle("wb-greyed", Boolean(reason));
  element.title = reason;
}

/**
 * @param {FormValues | null} first
 * @param {FormValues | null} second
 */
function areEqual(first, second) {
  if (!first || !second) return first === second;
  return Object.keys(first).every((name) => JSON.stringify(first[name]) === JSON.stringify(second[name]));
}

/** The form on show. Python tries it as it is edited, and until then chooses the defaults that suit the target. */
export class OpenForm {
  /** @type {Outlook | null} */
  outlook = null;
  isFinishing = true;
  isEditedSinceApply = false;
  /** Apply was pressed on defaults that have not been tried yet. */
  isHeld = false;
  #widget;
  #changed;
  #address;
  #fields;
  #isTouched = false;
  #timer = 0;

  /**
   * @param {Connection} widget
   * @param {Form} form
   * @param {() => void} changed called when what it has to show changes
   */
  constructor(widget, form, changed) {
    const { stamp, picked } = widget.get("_editor");
    this.form = form;
    this.#widget = widget;
    this.#changed = changed;
    this.#address = { stamp, picked, primitive: form.name };
    this.#fields = fieldElements(form, () => this.#edited());
    this.element = h("form.wb-form", { "aria-label": form.name }, this.#fields.usual, this.#fields.advanced);
    this.element.onsubmit = (event) => {
      event.preventDefault();
      this.apply();
    };
    // Not at once: the redraw that opened it comes first.
    this.#askIn(0);
  }

  /** Take in Python's latest verdicts. */
  follow() {
    const { stamp, picked, outlook, refused } = this.#widget.get("_verdicts");
    if (stamp !== this.#address.stamp || String(picked) !== String(this.#address.picked)) return;
    const verdict = refused?.[this.form.name];
    if (verdict) this.#greyOptions(verdict);
    if (outlook?.primitive !== this.form.name || !areEqual(outlook.asked, this.#asked)) return;
    this.outlook = outlook;
    if (!this.#isTouched) this.#fields.show(outlook.values);
    if (this.isHeld) {
      this.isHeld = false;
      if (!outlook.danger) this.#send();
    }
  }

  apply() {
    if (this.#isTouched || this.outlook) {
      this.#send();
    } else {
      this.isHeld = true;
      this.#ask(); // another view of this widget may have asked about its own form since
    }
    this.#changed();
  }

  /** @param {boolean} isFinishing */
  setFinishing(isFinishing) {
    this.isFinishing = isFinishing;
    this.#changed();
  }

  close() {
    clearTimeout(this.#timer);
  }

  get #asked() {
    return this.#isTouched ? this.#fields.values : null;
  }

  #send() {
    this.isEditedSinceApply = false;
    this.#widget.send({ do: "apply", ...this.#address, values: { ...this.#fields.values }, finish: this.isFinishing });
  }

  #edited() {
    this.#isTouched = true;
    this.isEditedSinceApply = true;
    this.isHeld = false;
    this.outlook = null;
    this.#askIn(TYPING_PAUSE_MS);
    this.follow();
    this.#changed();
  }

  #ask() {
    this.#widget.send({ do: "try", ...this.#address, values: this.#asked && { ...this.#asked } });
  }

  /** @param {number} milliseconds */
  #askIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = window.setTimeout(() => this.#ask(), milliseconds);
  }

  /** @param {FormVerdict} verdict */
  #greyOptions({ field, options: reasons }) {
    const place = this.element.querySelector(`[data-field="${field}"]`);
    const select = place?.querySelector("select");
    if (!place || !select) return;
    for (const choice of [...select.options, ...place.querySelectorAll("button")]) grey(choice, reasons[choice.value]);

    const isRanked = this.form.fields.some(({ name, ranked }) => name === field && ranked);
    if (isRanked && !select.dataset.ranked) {
      const value = select.value; // moving the options loses it
      select.append(...select.querySelectorAll(".wb-greyed"));
      select.value = value;
      select.dataset.ranked = value;
    }
  }
}
