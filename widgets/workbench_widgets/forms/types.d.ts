import type { Choice } from "../protocol.js";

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
