import type { Launch } from "../../protocol.js";

export interface EstimateViews {
  _estimate: EstimateView;
  /** By step number. */
  _row_estimates: Record<string, RowEstimate | undefined>;
}

export type EstimateMessage = { do: "rows"; steps: number[] };

/** While it is being worked out, there is neither a `current` one nor a `reason` for having none. */
export interface EstimateView {
  /** Whether the target has estimates at all. */
  applies: boolean;
  current: Estimate | null;
  reason: string;
}

/** The shares add up to 1, and the largest is first. */
export type Limits = [name: string, share: number][];

export interface Estimate {
  time: string;
  card: string;
  range: string;
  compiled: boolean;
  limits: Limits;
  launches: (Launch & { limits: Limits })[];
  /** The launches that run on one thread. */
  one_thread: string[];
  notes: string[];
  doubts: string[];
}

export interface RowEstimate {
  time: string;
  detail: string;
  one_thread: boolean;
}
