import type { Markup, OrEmpty } from "../../protocol.js";

export interface DiffViews {
  _diff: OrEmpty<Diff>;
}

export interface Diff {
  titles: string[];
  figures: DiffFigure[];
  estimates: DiffFigure[];
  tabs: { title: string; rows: DiffRow[] }[] | null;
}

export type DiffFigure = [label: string, base: string, current: string];

export type DiffRow = [kind: "same" | "changed" | "gap", base: Markup | null, current: Markup | null];
