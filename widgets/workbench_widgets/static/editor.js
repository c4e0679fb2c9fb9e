import { fill, fillTabs, h, prose } from "./dom.js";
import { formElement, refusalElement } from "./fields.js";

const HOW_TO_PICK =
  "Click a loop or a block in the graph to see its primitives. Shift-click picks several loops, to fuse them. " +
  "Drag a loop onto another to reorder.";

function helpElement({ summary, use, sketch, details }, reason) {
  return h(
    "div.wb-help",
    {},
    reason && h("p", {}, h("strong.wb-bad", {}, "⊘ "), prose(reason)),
    h("p", {}, prose(summary), " ", use, " ", h("span.wb-muted", {}, prose(details))),
    sketch && h("pre", {}, sketch),
  );
}

/** Grey a tab, a chip or an option, with the reason on hover. It can still be tried, to see the counter-example. */
function grey(element, reason = "") {
  element.classList.toggle("wb-greyed", Boolean(reason));
  element.title = reason;
}

export function editorPane(bench) {
  const title = h("span.wb-title");
  const tabList = h("div.wb-tabs", { role: "tablist", "aria-label": "Primitives" });
  const controls = h("div");
  const answer = h("div");
  let editor;
  let verdicts;
  let chosen; // kept from pick to pick, so that binding three loops takes two clicks each
  let drawn;
  let touched;
  for (const type of ["input", "click"]) controls.addEventListener(type, (event) => (touched ||= event.isTrusted));

  function greyOptions(form, { field, options }) {
    const place = controls.querySelector(`[data-field="${field}"]`);
    if (!place) return;
    for (const choice of place.querySelectorAll("option, .wb-chip")) grey(choice, options[choice.value]);
    const select = place.querySelector("select");
    if (form.fields.find(({ name }) => name === field).ranked && !select.dataset.ranked) {
      const value = select.value;
      select.append(...select.querySelectorAll(".wb-greyed"));
      select.value = select.dataset.ranked = value;
    }
    const legal = [...select.options].find(({ value }) => !options[value]);
    if (!touched && legal && options[select.value]) {
      select.value = legal.value;
      select.dispatchEvent(new Event("input"));
    }
  }

  function draw() {
    const names = editor.forms.map(({ name }) => name);
    const refused = verdicts.refused ?? {};
    const firstLegal = Math.max(names.findIndex((name) => !refused[name]?.reason), 0);
    const active = names.includes(chosen) ? names.indexOf(chosen) : editor.picked.length ? firstLegal : -1;
    const form = editor.forms[active];
    title.textContent = title.title = editor.subject;
    title.classList.toggle("wb-subject", editor.picked.length > 0);
    fillTabs(tabList, names, active, (position) => {
      chosen = names[position];
      draw();
    });
    names.forEach((name, position) => grey(tabList.children[position], refused[name]?.reason));
    tabList.setAttribute("aria-busy", !verdicts.refused);

    // A refusal leaves the form alone, so that what was typed can be corrected.
    const { stamp, picked } = editor;
    const identity = JSON.stringify([stamp, picked, form]);
    if (identity !== drawn) {
      [drawn, touched] = [identity, false];
      const apply = (values) => bench.send("apply", { stamp, picked, primitive: form.name, values });
      const advice = picked.length ? "No primitive takes these together. Pick one block, or only loops." : HOW_TO_PICK;
      fill(controls, form ? formElement(form, "Apply", apply) : h("p.wb-muted", {}, advice));
    }
    if (refused[form?.name]) greyOptions(form, refused[form.name]);

    // A refused drag is a reorder, for which one loop has no tab.
    const { refusal } = verdicts;
    const mine = refusal && refusal.primitive !== "revise";
    if (mine && (refusal.primitive === form?.name || !names.includes(refusal.primitive))) {
      fill(answer, refusalElement(refusal.primitive, refusal, (fix) => bench.send("fix", { stamp, title: fix })));
    } else fill(answer, form && helpElement(form, refused[form.name]?.reason));
  }

  bench.watch(["_editor", "_verdicts"], (...states) => {
    const before = JSON.stringify(verdicts?.refusal);
    [editor, verdicts] = states;
    draw();
    // On a short screen it would be below the fold.
    const refusal = JSON.stringify(verdicts.refusal) !== before && answer.querySelector(".wb-refusal");
    if (refusal && bench.root.matches(":focus-within")) refusal.scrollIntoView({ block: "nearest" });
  });

  // A preview cannot be edited, so its primitives take the form's place.
  const editing = [h("div.wb-head", {}, title, tabList), h("div.wb-body", {}, controls, answer)];
  const steps = h("div.wb-lines");
  const previewing = [
    h("div.wb-head", {}, h("span.wb-title", {}, "What it would do")),
    h("div.wb-fill", {}, h("div.wb-scroll", { tabIndex: 0 }, steps)),
  ];
  bench.watch(["_advice"], ({ preview, preview_code }) => {
    for (const part of editing) part.hidden = Boolean(preview);
    for (const part of previewing) part.hidden = !preview;
    fill(steps, preview_code.map((innerHTML) => h("div.wb-line", { innerHTML })));
  });
  return h("section.wb-pane.wb-editor", { "aria-label": "Edit" }, editing, previewing);
}
