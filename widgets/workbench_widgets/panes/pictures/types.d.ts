import type { Choice } from "../../protocol.js";

export interface PicturesViews {
  _pictures: Pictures;
}

export type PicturesMessage =
  | { do: "pictures"; open: boolean }
  | { do: "picture"; kind: PictureKind }
  | { do: "picture_option"; name: string; value: string };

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
  /** Of the loop that carries it. */
  key: string | null;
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
