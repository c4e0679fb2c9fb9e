import type { Key, Markup } from "../../protocol.js";

export interface GraphViews {
  _graph: Graph;
}

export type GraphMessage =
  | { do: "unit_loops"; show: boolean }
  | { do: "fold"; name: string; folded: boolean }
  | { do: "fold_all"; folded: boolean };

export interface Graph {
  /** Each button in it has `data-key`, `data-kind` and `data-name`, as common/drawing.py's `Button` explains. */
  svg: Markup;
  changed: Key[];
  unit_loops: number;
  show_unit_loops: boolean;
  has_warp_scope: boolean;
  has_constant_scope: boolean;
  nests: number;
  folded: boolean;
}
