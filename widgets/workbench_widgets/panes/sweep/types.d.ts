import type { OrEmpty, Stamp } from "../../protocol.js";

export interface SweepViews {
  _sweep: OrEmpty<{ stamp: Stamp }>;
}

export type SweepMessage = { do: "sweeper"; open: boolean };
