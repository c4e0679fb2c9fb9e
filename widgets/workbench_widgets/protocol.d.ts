/** All that passes between Python and the page. tests/widgets/test_protocol.py holds real views to these types. */

/** A view that Python has not filled is `{}`. */
type OrEmpty<View> = View | { [Key in keyof View]?: undefined };

/** A value, as a control holds it, and its label. */
export type Choice = [value: string, label: string];
/** Names the state on show. A message that carries an older one is ignored. */
export type Stamp = string;
/** Identifies a loop or a block. */
export type Key = string;
/** Markup that Python has made, with the user's text escaped. */
export type Markup = string;

/** The widget's traits. Each is what one part of the page draws. */
export interface Views {
  _toolbar: Toolbar;
  _results: Results;
  _estimate: EstimateView;
  /** By step number. */
  _row_estimates: Record<string, RowEstimate | undefined>;
  _earlier: { histories: EarlierHistory[]; open: boolean };
  _tuning: OrEmpty<Tuning>;
  _graph: Graph;
  _code: OrEmpty<{ stamp: Stamp; tabs: CodeTab[] }>;
  _report: OrEmpty<CodeTab & { stamp: Stamp }>;
  _pictures: Pictures;
  _editor: { stamp: Stamp; picked: Key[]; subject: string; forms: Form[] };
  _verdicts: { refused: Record<string, FormVerdict> | null; refusal: Refusal | null };
  _advice: Advice;
  _sketches: DesignSpace | NoDesignSpace;
  _knobs: OrEmpty<Knobs>;
  _tree: { rows: TreeRow[] };
  _node: CurrentStep;
  _plots: { stamp: Stamp; steps: Markup | null; roofline: Markup | null };
  _diff: OrEmpty<Diff>;
  _poster: OrEmpty<Poster>;
}

/** A tab that Python fills only while the page asks for it. */
export type CostlyTab = "report" | "steps" | "roofline" | "sketches";

/** What the page sends. A pane's `handle` matches on these. */
export type Message =
  | { do: "show" | "undo" | "redo" | "check" | "measure" | "stop" | "sample" | "default_knobs" }
  | { do: "want"; tab: CostlyTab }
  | { do: "target"; kind: string }
  | { do: "auto"; on: boolean }
  | { do: "offer_earlier" | "tuner" | "pictures"; open: boolean }
  | { do: "restore"; file: string }
  | { do: "tune"; mode?: string; by?: string; trials?: string }
  | { do: "trial"; run: number; number: number }
  | { do: "pick"; keys: Key[] }
  | { do: "move"; stamp: Stamp; key: Key; onto: Key }
  | { do: "unit_loops"; show: boolean }
  | { do: "fold"; name: string; folded: boolean }
  | { do: "fold_all"; folded: boolean }
  | { do: "picture"; kind: PictureKind }
  | { do: "picture_option"; name: string; value: string }
  | { do: "apply"; stamp: Stamp; picked: Key[]; primitive: string; values: FormValues }
  | { do: "fix"; stamp: Stamp; title: string }
  | { do: "preview"; title: string | null }
  | { do: "accept"; title: string; step: number }
  | { do: "bind" | "open_sketch"; stamp: Stamp }
  | { do: "sketch"; position: number }
  | { do: "knob"; name: string; position: number }
  | { do: "rows"; steps: number[] }
  | { do: "jump"; step: number }
  | { do: "compare"; step: number | null }
  | { do: "open"; step: number; open: boolean }
  | { do: "rename"; step: number; name: string }
  | { do: "revise"; stamp: Stamp; values: FormValues };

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

export interface Launch {
  name: string;
  time: string;
  /** Of the longest launch's time. */
  share: number;
  setup: boolean;
}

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

/** `steps` and `names` are how many it would add. `saved_at` is in seconds since 1970. */
export interface EarlierHistory {
  file: string;
  saved_at: number;
  last: string;
  steps: number;
  names: number;
}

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

export interface Graph {
  /** Each button in it has `data-key`, `data-kind` and `data-name`, as common/drawing.py's `Button` explains. */
  svg: Markup;
  changed: Key[];
  unit_loops: number;
  show_unit_loops: boolean;
  has_warp_scope: boolean;
  has_constant_scope: boolean;
  nests: number;
  folded: boolean;
}

/** It has `lines` of code, or a report's `html`, or else a `message`. `text` and `file` are what it downloads as. */
export interface CodeTab {
  title: string;
  lines?: Markup[];
  /** For each line, its loops and its block, the outermost first. */
  keys?: Key[][];
  html?: Markup;
  text?: string;
  file?: string;
  heading?: string;
  message?: string;
  unbuilt?: boolean;
}

interface FieldOf<Control, Value> {
  name: string;
  label: string;
  control: Control;
  value: Value;
  options: Choice[];
  chips: Choice[];
  ranked: boolean;
  example: string;
  advanced: boolean;
}

export type StringField = FieldOf<"text" | "select", string>;
export type FlagField = FieldOf<"flag", boolean>;
export type ListField = FieldOf<"several" | "order", string[]>;
export type Field = StringField | FlagField | ListField;
export type FormValues = Record<string, Field["value"]>;

export interface Form {
  name: string;
  summary: string;
  use: string;
  sketch: string;
  details: string;
  fields: Field[];
}

/** Why a form would be refused whatever is chosen, and why each refused option of the drop-down `field` would be. */
export interface FormVerdict {
  reason: string;
  field: string | null;
  options: Record<string, string>;
}

export interface Refusal {
  /** "revise" for a change to an earlier step. */
  primitive: string;
  reason: string;
  example: string;
  hint: string;
  keys: Key[];
  fixes: string[];
}

export interface Advice {
  step: number;
  suggestions: Suggestion[] | null;
  preview: string | null;
  preview_code: Markup[];
  can_bind: boolean;
}

export interface Suggestion {
  title: string;
  reason: string;
  gain: string;
}

export interface DesignSpace {
  stamp: Stamp;
  given: boolean;
  count: number;
  position: number;
  summary: string;
  choices: [name: string, value: string][];
  previewing: boolean;
  candidate: boolean;
  drawing: boolean;
  refused: string;
}

export interface NoDesignSpace {
  stamp: Stamp;
  given: boolean;
  /** Why there is none, or null while it is being made. */
  message: string | null;
}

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

/** A step, a closed group (which has a `size`), or the heading of an `open` one. */
export interface TreeRow {
  title: string;
  detail: string;
  code: string;
  number: number;
  lane: number;
  /** The position of its parent's row. */
  above: number | null;
  size?: number;
  open?: true;
  locked?: boolean;
  member?: true;
  name?: string;
  ok?: boolean;
  doubt?: "sampled" | "inaccurate";
  latency?: string;
  us?: number;
  device?: string;
}

export interface CurrentStep {
  stamp: Stamp;
  number: number;
  name: string;
  form: Form | null;
  later: number;
  base: number | null;
}

export interface Diff {
  titles: string[];
  figures: DiffFigure[];
  estimates: DiffFigure[];
  tabs: { title: string; rows: DiffRow[] }[] | null;
}

export type DiffFigure = [label: string, base: string, current: string];
export type DiffRow = [kind: "same" | "changed" | "gap", base: Markup | null, current: Markup | null];

export interface Poster {
  data: Record<string, string>;
  metadata: { workbench_picture: string };
}

export interface Pictures {
  open: boolean;
  /** Counts the refusals that have had a picture, while there is one. */
  refusal: number | null;
  kinds: [kind: PictureKind, title: string][];
  kind: PictureKind;
  picture: Picture | null;
}

interface PictureData {
  iterations: IterationSpace;
  dependences: Dependences;
  footprint: Footprint;
  coalescing: Coalescing;
  banks: Banks;
  cache: CacheComparison;
}

export type PictureKind = keyof PictureData;
export type DrawnPicture = { [Kind in PictureKind]: { kind: Kind; data: PictureData[Kind] } }[PictureKind];
export type Picture = (DrawnPicture | { kind: PictureKind; message: string }) & { options: PictureOption[] };

export interface PictureOption {
  name: string;
  label: string;
  options: Choice[];
  value: string;
}

/** The pictures are `wb.teach`'s dataclasses, sent whole. Only the fields that the page reads are listed. */
interface TeachData {
  [unread: string]: unknown;
}

interface Captioned extends TeachData {
  caption: string;
  window: string;
}

export type DependenceKind = "flow" | "anti" | "output" | "reduction";
export type Tick = [at: number, label: string];

export interface IterationSpace extends Captioned {
  points: Point[];
  arrows: Arrow[];
  steps: number;
  widest: number;
  blocks: string[];
  x_label: string;
  y_label: string;
  x_ticks: Tick[];
  y_ticks: Tick[];
  /** The outline of each. */
  tiles: [x1: number, y1: number, x2: number, y2: number][][];
}

export interface Point extends TeachData {
  block: string;
  label: string;
  x: number;
  y: number;
  step: number;
  runs: number;
}

/** `source` and `sink` are positions among the points. */
export interface Arrow extends TeachData {
  source: number;
  sink: number;
  kind: DependenceKind;
  element: string;
  violated: boolean;
}

export interface Dependences extends Captioned {
  rows: Dependence[];
  more: number;
}

export interface Dependence {
  kind: DependenceKind;
  source: string;
  sink: string;
  buffer: string;
  vector: string;
  loops: string;
  carried_by: string | null;
  example: string;
}

export interface Footprint extends Captioned {
  arrays: ArrayFootprint[];
}

export interface ArrayFootprint extends TeachData {
  name: string;
  scope: string;
  shape: number[];
  count: number;
  dimensions: number[];
  origin: [top: number, left: number];
  /** By row and column: 0 untouched, 1 read, 2 written, 3 both. */
  cells: number[][];
}

export interface Coalescing extends Captioned {
  /** By lane, and null for an idle one. */
  addresses: (number | null)[];
  bytes: number;
  sector_bytes: number;
}

export interface Banks extends Captioned {
  words: Word[];
  banks: number;
}

export interface Word extends TeachData {
  row: number;
  bank: number;
  lanes: number[];
  turn: number;
}

export interface CacheComparison extends Captioned {
  /** Null at the start of a history. */
  before: CacheMisses | null;
  after: CacheMisses;
}

export interface CacheMisses extends TeachData {
  accesses: number;
  misses: number;
  miss_rate: number;
  times: number[];
  arrays: (TeachData & { name: string; misses: number; timeline: number[] })[];
}
