import type { Choice, OrEmpty } from "../../protocol.js";

export interface TuningViews {
  _tuning: OrEmpty<Tuning>;
}

export type TuningMessage =
  | { do: "stop" }
  | { do: "tuner"; open: boolean }
  | { do: "tune"; mode?: string; by?: string; trials?: string }
  | { do: "trial"; run: number; number: number };

export interface Tuning {
  modes: Choice[];
  mode: string;
  trials: number;
  ways: Choice[];
  by: "measurement" | "estimate" | null;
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
  wanted: number;
  done: number;
  resumed: number;
  /** If so, every time is an estimate, and `device` is the card that it is for. */
  estimated: boolean;
  device: string;
  points: TrialTime[];
  failures: number[];
  best: { number: number; time: string; gain: string; again: boolean } | null;
  rows: TrialRow[];
}

export type TrialTime = [number: number, microseconds: number];

export interface TrialRow {
  number: number;
  ok: boolean;
  result: string;
  detail: string;
}
