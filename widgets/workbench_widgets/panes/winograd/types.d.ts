import type { OrEmpty } from "../../protocol.js";

export interface WinogradViews {
  /** It is empty unless the program is a Winograd convolution. */
  _winograd: OrEmpty<WinogradView>;
  /** The next three are empty while the view is closed. */
  _variant: OrEmpty<Variant>;
  _variant_latency: OrEmpty<VariantLatency>;
  _searched_points: OrEmpty<SearchedPoints>;
}

export type WinogradMessage =
  | { do: "winograd"; open: boolean }
  | { do: "winograd_tile"; axis: number; tile: number }
  | { do: "winograd_type"; dtype: string }
  | { do: "winograd_link"; linked: boolean }
  | { do: "winograd_axis"; axis: number }
  | { do: "winograd_points"; axis: number; points: string; edit: string }
  | { do: "winograd_found"; of: string; position: number }
  | { do: "winograd_open"; schedule: VariantSchedule }
  | { do: "winograd_default" | "winograd_reset" | "winograd_measure" | "winograd_dismiss" };

export interface WinogradView {
  open: boolean;
  /** How the schedule came over to the variant that has just been opened. */
  opened: (Replay & { title: string }) | null;
}

export interface Replay {
  summary: string;
  departures: Departure[];
}

export interface Departure {
  /** The step's, in the history. */
  number: number;
  code: string;
  reason: string;
  adapted: boolean;
  /** The later steps that were left out because this one was. */
  dependents: number[];
}

export interface Variant {
  /** The last change of points that has been taken in. */
  edit: string;
  title: string;
  layer: string;
  dtype: string;
  dtypes: string[];
  /** One if the two are linked, or if the filter extends along only one. */
  axes: WinogradAxis[];
  active_axis: number;
  can_link: boolean;
  has_default_points: boolean;
  is_current: boolean;
  /** Why there is no such program, if there is none. */
  problem: string;
  /** Of the active axis. There are none if its points are refused. */
  matrices: NamedMatrix[];
  /** Whether `costs` will come. */
  has_costs: boolean;
  costs: VariantCosts | null;
}

export interface WinogradAxis {
  name: string;
  tile: number;
  tiles: number[];
  /** As fractions, such as "-4/3". */
  points: string[];
  /** Text that could not be read as this axis's points. */
  typed: string | null;
}

export interface NamedMatrix {
  name: string;
  use: string;
  rows: string[][];
  /** The position of the point that each row, or else each column, belongs to. It is null for infinity. */
  owners: (number | null)[];
  by: "rows" | "columns";
}

export interface VariantCosts {
  stages: { name: string; multiplications: string; additions: string; instructions: string; once: boolean }[];
  note: string;
  /** Floats have an error, and integers bits. */
  error: VariantError | null;
  bits: StageBits[];
}

export interface VariantError {
  value: string;
  comparison: string;
  inaccurate: boolean;
}

export interface StageBits {
  name: string;
  bits: number;
  /** The bits of the type that holds it. */
  room: number;
}

export type VariantSchedule = "replayed" | "unfused" | "fused";

export interface VariantLatency {
  source: string;
  /** Whether the rows get a time without being asked. */
  will_have_times: boolean;
  /** Why the target is neither estimated nor timed. */
  untimed: string;
  /** Whether some rows could be measured, and wait to be asked. */
  can_measure: boolean;
  rows: LatencyRow[];
  replay: Replay | null;
}

/** While it is being worked out, it has neither a `time` nor a `reason` for having none. */
export interface LatencyRow {
  schedule: VariantSchedule | "direct";
  time: string;
  estimated: boolean;
  /** The estimate has yet to read the machine code. */
  provisional: boolean;
  /** It has a schedule to open. */
  scheduled: boolean;
  detail: string;
  reason: string;
  /** Each is a share of the slowest row's time. */
  launches: { name: string; time: string; share: number }[];
}

export interface SearchedPoints {
  /** Names the search. */
  key: string;
  /** It is null while the search runs. */
  found: FoundPoints[] | null;
  reason: string;
  /** What `value` is. */
  measure: "error" | "bits";
  own: { value: number; cost: number } | null;
}

export interface FoundPoints {
  points: string;
  value: number;
  text: string;
  cost: number;
  scaled: boolean;
  is_default: boolean;
  chosen: boolean;
}
