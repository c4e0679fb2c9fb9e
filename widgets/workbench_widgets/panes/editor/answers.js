/** What stands under the form: its refusal, a warning, or its help. */

import { h, muted, prose } from "../../common/dom.js";
import { fixesElement, refusalElement } from "../../forms/fields.js";

/** @import { Connection } from "../../common/connection.js" */
/** @import { Form, Trouble } from "../../protocol.js" */
/** @import { OpenForm } from "./open_form.js" */

const HOW_TO_PICK =
  "Click a loop or a block in the graph to see its primitives. Shift-click picks several loops, to fuse them. " +
  "Drag a loop onto another to reorder.";
const NO_PRIMITIVE = "No primitive takes these together. Pick one block, or only loops.";

/** @param {Form} form */
function helpElement({ summary, use, sketch, details }) {
  return [h("p", {}, prose(summary), " ", use, " ", muted(prose(details))), sketch && h("pre", {}, sketch)];
}

/**
 * @param {Connection} widget
 * @param {"form" | "step"} of
 * @param {Trouble} trouble
 */
function troubleElement(widget, of, { reason, repairs }) {
  const { stamp } = widget.get("_editor");
  const heading = of === "form" ? "This would not run. " : "This step cannot run. ";
  return h(
    "div.wb-refusal.wb-trouble",
    { role: "alert" },
    h("div.wb-cause", {}, h("p", {}, h("strong", {}, heading), prose(reason))),
    repairs
      ? fixesElement(repairs, (title) => widget.send({ do: "repair", stamp, title, of }))
      : h("div.wb-fixes", {}, h("span.wb-busy", {}, "looking for a repair")),
  );
}

/** @param {OpenForm} open */
function outlookElement(open) {
  const { outlook } = open;
  if (!outlook) return null;
  if (outlook.reason) return h("p", {}, h("strong.wb-bad", {}, "⊘ "), prose(outlook.reason));
  const oninput = () => open.setFinishing(box.checked);
  const box = h("input", { type: "checkbox", checked: open.isFinishing, oninput, "data-key": "finish" });
  const runs = outlook.needs && (open.isFinishing || !outlook.finish);
  return [
    outlook.finish && h("label.wb-finish", {}, box, `Then ${outlook.finish}, so that the kernel still runs`),
    runs && h("p.wb-needs", {}, `It would run with ${outlook.needs}.`),
  ];
}

/**
 * The refusal that the editor should show, if any.
 * @param {Connection} widget
 * @param {OpenForm | null} open
 */
function refusalFor(widget, open) {
  const { refusal } = widget.get("_verdicts");
  if (!refusal || refusal.primitive === "revise") return null;
  // A refused drag is a reorder, for which one loop has no form.
  const hasForm = widget.get("_editor").forms.some(({ name }) => name === refusal.primitive);
  const isOfThisForm = refusal.primitive === open?.form.name;
  return (isOfThisForm || !hasForm) && !open?.isEditedSinceApply ? refusal : null;
}

/**
 * All that the answer depends on. It is drawn again only when this changes, so that no button is replaced mid-click.
 * @param {Connection} widget
 * @param {OpenForm | null} open
 */
export function answerIdentity(widget, open) {
  const { stamp, picked } = widget.get("_editor");
  const { obstacle } = widget.get("_verdicts");
  const shown = refusalFor(widget, open) ?? open?.outlook?.danger ?? [obstacle, open?.outlook, open?.isFinishing];
  return JSON.stringify([stamp, picked, open?.form.name, shown]);
}

/**
 * @param {Connection} widget
 * @param {OpenForm | null} open
 */
export function answerElement(widget, open) {
  const { stamp, picked, moves } = widget.get("_editor");
  const { obstacle } = widget.get("_verdicts");
  const refusal = refusalFor(widget, open);
  if (refusal) {
    const subject = new Map(moves).get(refusal.primitive) ?? refusal.primitive;
    return refusalElement(subject, refusal, (title) => widget.send({ do: "fix", stamp, title }));
  }
  if (open?.outlook?.danger) return troubleElement(widget, "form", open.outlook.danger);
  if (obstacle) return troubleElement(widget, "step", obstacle);
  const help = h(
    "div.wb-help",
    {},
    open && helpElement(open.form),
    !picked.length && h("p", {}, HOW_TO_PICK),
    picked.length > 0 && !open && h("p.wb-muted", {}, NO_PRIMITIVE),
  );
  return [help, open && h("div.wb-outlook", {}, outlookElement(open))];
}
