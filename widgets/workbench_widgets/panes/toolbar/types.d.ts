import type { Choice, Launch, Stamp } from "../../protocol.js";

export interface ToolbarViews {
  _toolbar: Toolbar;
  _results: Results;
}

export type ToolbarMessage =
  { do: "undo" | "redo" | "check" | "measure" } | { do: "target"; kind: string } | { do: "auto"; on: boolean };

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
  tuner_has_device: boolean;
  auto: boolean;
  file: string;
  file_path: string;
  problems: string[];
}

export interface Results {
  activity: "checking" | "measuring" | "";
  check: Check | null;
  latency: Latency | null;
  earlier: string;
  failure: string;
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
