import type { Choice, Job, OrEmpty } from "../../protocol.js";

export interface TuningViews {
  /** A running search has its `job`, also while the pane is closed. */
  _tuning: OrEmpty<Tuning> & { job?: Job };
}

export type TuningMessage =
  | { do: "stop" }
  | { do: "tuner"; open: boolean }
  | { do: "tune"; mode?: string; by?: string; trials?: string; anew?: boolean }
  | { do: "tuning_options"; mode: string; by: string }
  | { do: "trial"; run: number; number: number };

export interface Tuning {
  modes: Choice[];
  mode: string;
  trials: number;
  ways: Choice[];
  by: "measurement" | "estimate" | null;
  /** The trials that a start would go on from, if more than `above` are asked for. */
  resume: { trials: number; above: number; from_records: boolean } | null;
  /** Why there is no way to tune. */
  untimed: string;
  problem: string;
  run: TuningRun | null;
}

export interface TuningRun {
  id: number;
  subject: string;
  state: "running" | "stopping" | "over";
  stopped: boolean;
  error: string;
  /** What it is waiting for, if anything. */
  obstacle: string;
  wanted: number;
  done: number;
  resumed: number;
  /** If so, every time is an estimate, and `device` is the card that it is for. */
  estimated: boolean;
  device: string;
  /** The time that counts for each trial: a finalist's is its second. */
  points: TrialTime[];
  /** The trials whose point is below the winner's. */
  overruled: number[];
  /** The finalists' first times. */
  first_times: TrialTime[];
  failures: number[];
  best: { number: number; time: string; gain: string; again: boolean } | null;
  rows: TrialRow[];
}

export type TrialTime = [number: number, microseconds: number];

export interface TrialRow {
  number: number;
  ok: boolean;
  result: string;
  /** Its first time, if `result` is its time as a finalist. */
  first: string;
  /** `result` is less than the winner's, and does not count. */
  overruled: boolean;
  detail: string;
}
