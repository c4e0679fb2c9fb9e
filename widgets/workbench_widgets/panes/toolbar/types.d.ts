import type { Choice, Launch, Stamp } from "../../protocol.js";

export interface ToolbarViews {
  _toolbar: Toolbar;
  _results: Results;
}

export type ToolbarMessage =
  | { do: "undo" | "redo" | "check" | "measure" | "stop_jobs" | "stop_sweep" }
  | { do: "target"; kind: string }
  | { do: "auto"; on: boolean };

export interface Toolbar {
  stamp: Stamp;
  targets: Choice[];
  cards: Choice[];
  target: string;
  can_measure: boolean;
  untimed: string;
  /** The target to offer, where this one is neither timed nor estimated. */
  instead: "cuda" | "cpu" | null;
  dialect: string;
  can_undo: boolean;
  can_redo: boolean;
  /** Null until the build has been tried. */
  builds: boolean | null;
  tuning: boolean;
  sweeping: boolean;
  /** A search or a sweep is timing kernels. */
  tuner_has_device: boolean;
  auto: boolean;
  file: string;
  file_path: string;
  problems: string[];
}

export interface Results {
  /** What the current step is waiting for. */
  activity: "checking" | "measuring" | "";
  /** The check or measurement that is under way, of whichever step. */
  job: Job | null;
  /** The current step's job that was stopped. "compare" times a vendor's library. */
  stopped: "check" | "measure" | "compare" | null;
  check: Check | null;
  latency: Latency | null;
  earlier: string;
  failure: string;
}

export interface Job {
  doing: string;
  /** How long it had run when this was sent. */
  seconds: number | null;
  /** What it waits for, how far it has got, or what comes next. */
  detail: string;
  can_stop: boolean;
}

export interface Check {
  ok: boolean;
  verdict: "correct" | "sampled" | "inaccurate" | "wrong";
  error: string;
  where: string;
  detail: string;
}

export interface Latency {
  median: string;
  spread: string;
  rate: string;
  device: string;
  cpu: boolean;
  baseline: { ratio: string; name: string; median: string } | null;
  launches: Launch[];
}
