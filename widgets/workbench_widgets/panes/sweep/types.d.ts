import type { Choice, OrEmpty } from "../../protocol.js";

export interface SweepViews {
  _sweep: OrEmpty<Sweeper>;
}

export type SweepMessage =
  | { do: "sweeper"; open: boolean }
  | { do: "sweep_axes" | "sweep"; axes: TypedAxis[]; by: string }
  | { do: "stop_sweep" }
  | { do: "sweep_cell"; run: number; cell: number };

/** An option's key, and its values as they are typed. None means the usual ones. */
export type TypedAxis = [key: string, values: string];

export interface Sweeper {
  /** Null until the first step's factors are known. */
  form: SweepForm | null;
  ways: Choice[];
  by: "measurement" | "estimate" | null;
  /** Whether the target's kernels have registers and an occupancy. */
  has_usage: boolean;
  /** Why no sweep can start. */
  cannot: string;
  /** Whether a start would go on from the cells of the sweep that was stopped. */
  resumes: boolean;
  problem: string;
  run: SweepRun | null;
  /** The cell that has the current schedule. */
  current: number | null;
  /** Whether the target has been changed since the sweep began. */
  other_target: boolean;
}

export interface SweepForm {
  options: SweepOption[];
  axes: TypedAxis[];
}

export interface SweepOption {
  key: string;
  label: string;
  /** The step that it is in. */
  group: string;
  is_knob: boolean;
}

export interface SweepRun {
  id: number;
  subject: string;
  state: "running" | "stopping" | "stopped" | "finished";
  error: string;
  obstacle: string;
  /** If so, every latency is an estimate. */
  estimated: boolean;
  /** The device that measured, or the card of the estimates, in words. */
  source: string;
  axes: { name: string; values: string[] }[];
  /** The last axis changes fastest. */
  cells: SweepCell[];
  best: number | null;
}

export type SweepMetric = "latency" | "registers" | "occupancy";

export interface SweepCell {
  label: string;
  status: "waiting" | "ok" | "refused" | "wrong" | "fault" | "timeout";
  figures: Partial<Record<SweepMetric, [value: number, text: string]>>;
  notes: string[];
  reason: string;
  /** Whether it has a schedule. */
  opens: boolean;
}
