import type { Markup, Stamp } from "../../protocol.js";

export interface LatencyViews {
  _plots: { stamp: Stamp; steps: Markup | null; roofline: Markup | null };
}

export type LatencyMessage = { do: "want"; tab: "steps" | "roofline" };
