import type { OrEmpty } from "../../protocol.js";

export interface KnobsViews {
  _knobs: OrEmpty<Knobs>;
}

export type KnobsMessage = { do: "default_knobs" } | { do: "knob"; name: string; position: number };

export interface Knobs {
  knobs: Knob[];
  size: string;
  is_default: boolean;
  edited: boolean;
  refusal: string;
}

export interface Knob {
  name: string;
  options: string[];
  chosen: number;
}
