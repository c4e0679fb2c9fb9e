import type { Key, Markup } from "../../protocol.js";

export interface GraphViews {
  _graph: Graph;
}

export type GraphMessage =
  | { do: "unit_loops"; show: boolean }
  | { do: "fold"; name: string; folded: boolean }
  | { do: "fold_all"; folded: boolean };

export interface Graph {
  /** Each button in it has `data-key`, `data-kind` and `data-name`, as diagram.py's `Button` explains. */
  svg: Markup;
  changed: Key[];
  /** By the key of each loop and block that is folded away, that of the card which stands for it. */
  hidden_in: Record<Key, Key>;
  unit_loops: number;
  show_unit_loops: boolean;
  has_warp_scope: boolean;
  has_constant_scope: boolean;
  nests: number;
  folded: boolean;
}
