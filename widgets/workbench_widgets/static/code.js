import { button, fill, fillTabs, h, placeholder, reveal, working } from "./dom.js";
import { picturesElement } from "./pictures.js";

const [REPORT, PICTURES] = [3, 4]; // the tabs after those of the code

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function copyText(text, near) {
  // Browsers give the clipboard only to https and localhost.
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const area = h("textarea", { value: text });
  near.after(area);
  area.select();
  document.execCommand("copy");
  area.remove();
  near.focus();
}

export function codePane(bench) {
  const tabList = h("div.wb-tabs", { role: "tablist", "aria-label": "Code" });
  const panel = h("div.wb-scroll", { role: "tabpanel", tabIndex: 0 });
  const copy = button("wb-quiet", "Copy", async () => {
    await copyText(tab.text, copy);
    copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  });
  const save = button("wb-quiet", "Download", () => download(tab.file, tab.text));
  const tools = h("span.wb-tools", {}, copy, save);
  const pictures = picturesElement(bench);
  let state;
  let chosen;
  let dismissed; // the refusal whose picture the user has turned away from
  let tab;
  let drawn = [];
  let picked = [];
  let clicked = false; // then the lit lines are already in view

  function light(mark, wanted) {
    panel.querySelectorAll(".wb-line").forEach((line, number) => {
      line.classList.toggle(mark, Boolean(tab.keys[number]?.some((key) => wanted.includes(key))));
    });
  }

  function showPicked() {
    light("wb-lit", picked);
    // Lowering can lift part of a loop's body out in front of it, so the loop's own line is the one to show.
    const lit = [...panel.querySelectorAll(".wb-lit")];
    const first = lit.find((line) => picked.includes(tab.keys[line.dataset.line - 1].at(-1))) ?? lit[0];
    if (first && !clicked) {
      const left = panel.scrollLeft;
      reveal(panel, first, 48);
      panel.scrollLeft = left;
    }
    clicked = false;
    return first;
  }

  function content() {
    if (!tab) return working("compiling");
    if (tab.html) return h("div.wb-report", { innerHTML: tab.html });
    if (tab.lines) {
      const line = (html, number) => h("div.wb-line", { innerHTML: html || "\n", "data-line": number + 1 });
      return h("div.wb-lines", {}, tab.lines.map(line));
    }
    const bind = () => bench.send("bind", { stamp: state.toolbar.stamp });
    const offer = tab.unbuilt && state.advice.can_bind;
    return placeholder(tab.heading, tab.message, offer && button("wb-button.wb-primary", "Bind it for me", bind));
  }

  function draw() {
    const { code, report, toolbar, advice, refusal } = state;
    const tabs = code.tabs ?? [];
    const titles = [toolbar.dialect, "Loops", "Python", "Report", "Pictures"];
    const active = refusal && refusal !== dismissed ? PICTURES : chosen;
    fillTabs(tabList, titles, active, (position) => {
      [chosen, dismissed] = [position, refusal];
      panel.scrollTo(0, 0);
      draw();
    });
    panel.hidden = tools.hidden = active === PICTURES;
    pictures.show(active === PICTURES);
    if (active === PICTURES) return;
    const isReport = active === REPORT;
    if (isReport) bench.want("report", toolbar.stamp);
    tab = isReport ? report.title && report : tabs[active];
    // The code of the last step stays, dimmed, until this one's is ready.
    const stale = (isReport ? report : code).stamp !== toolbar.stamp;
    panel.setAttribute("aria-busy", stale);
    panel.setAttribute("aria-label", titles[active]);
    copy.disabled = save.disabled = stale || !tab?.text;
    if (drawn.length && drawn[0] === tab && drawn[1] === advice.can_bind) return;
    drawn = [tab, advice.can_bind];
    fill(panel, content());
    if (!showPicked() && !panel.scrollTop) {
      // Helpers come before the kernel, and the kernel is what the user wants to read.
      const start = [...panel.querySelectorAll(".wb-line")].find((line) => /__global__|__kernel/.test(line.textContent));
      if (start) panel.scrollTop = (start.previousSibling ?? start).offsetTop - 4;
    }
  }

  const keyAt = (event) => tab?.keys?.[event.target.closest(".wb-line")?.dataset.line - 1]?.at(-1);
  panel.onmouseover = (event) => bench.point({ key: keyAt(event), from: "code" });
  panel.onmouseleave = () => bench.point({});
  panel.onclick = (event) => {
    const key = keyAt(event);
    if (!key || state.advice.preview || !getSelection().isCollapsed) return;
    clicked = true;
    bench.send("pick", { keys: [key] });
  };
  bench.onPoint(({ key, from }) => light("wb-pointed", from === "code" ? [] : [key]));

  bench.watch(["_code", "_report", "_toolbar", "_advice", "_pictures"], (code, report, toolbar, advice, { open, refusal }) => {
    state = { code, report, toolbar, advice, refusal };
    chosen ??= open ? PICTURES : 0;
    draw();
  });
  bench.watch(["_editor"], (editor) => {
    picked = editor.picked;
    showPicked();
  });
  const head = h("div.wb-head", {}, tabList, tools);
  return h("section.wb-pane.wb-code", { "aria-label": "Code" }, head, h("div.wb-fill", {}, panel, pictures.element));
}
