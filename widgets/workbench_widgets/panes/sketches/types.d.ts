import type { Stamp } from "../../protocol.js";

export interface SketchesViews {
  _sketches: DesignSpace | NoDesignSpace;
}

export type SketchesMessage =
  | { do: "sample" }
  | { do: "want"; tab: "sketches" }
  | { do: "open_sketch"; stamp: Stamp }
  | { do: "sketch"; position: number };

export interface DesignSpace {
  stamp: Stamp;
  given: boolean;
  count: number;
  position: number;
  summary: string;
  choices: [name: string, value: string][];
  previewing: boolean;
  candidate: boolean;
  drawing: boolean;
  refused: string;
}

export interface NoDesignSpace {
  stamp: Stamp;
  given: boolean;
  /** Why there is none, or null while it is being made. */
  message: string | null;
}
