import type { Form, FormValues, Key, Stamp } from "../../protocol.js";

export interface EditorViews {
  _editor: { stamp: Stamp; picked: Key[]; subject: string; forms: Form[] };
  _verdicts: { refused: Record<string, FormVerdict> | null; refusal: Refusal | null };
}

export type EditorMessage =
  | { do: "pick"; keys: Key[] }
  | { do: "move"; stamp: Stamp; key: Key; onto: Key }
  | { do: "apply"; stamp: Stamp; picked: Key[]; primitive: string; values: FormValues }
  | { do: "fix"; stamp: Stamp; title: string };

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
