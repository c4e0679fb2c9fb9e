import type { Key, Markup, OrEmpty, Stamp } from "../../protocol.js";

export interface CodeViews {
  _code: OrEmpty<{ stamp: Stamp; tabs: CodeTab[] }>;
  _listing: OrEmpty<{ stamp: Stamp }>;
  _report: OrEmpty<CodeTab & { stamp: Stamp }>;
}

export type CodeMessage = { do: "want"; tab: "report" };

/** It has `lines` of code, or a report's `html`, or else a `message`. `text` and `file` are what it downloads as. */
export interface CodeTab {
  title: string;
  lines?: Markup[];
  /** For each line, its loops and its block, the outermost first. */
  keys?: Key[][];
  html?: Markup;
  text?: string;
  file?: string;
  heading?: string;
  message?: string;
  unbuilt?: boolean;
}
