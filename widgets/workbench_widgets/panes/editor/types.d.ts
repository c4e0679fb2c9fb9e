import type { Choice, Form, FormValues, Key, Stamp } from "../../protocol.js";

export interface EditorViews {
  _editor: {
    stamp: Stamp;
    picked: Key[];
    subject: string;
    forms: Form[];
    /** The forms that have a tab: the moves with their titles, and the likely primitives. */
    moves: Choice[];
    likely: string[];
    entries: Entry[];
  };
  _verdicts: {
    stamp: Stamp;
    picked: Key[];
    refused: Record<string, FormVerdict> | null;
    refusal: Refusal | null;
    outlook: Outlook | null;
    /** Why the current step cannot run, other than that it is unfinished. */
    obstacle: Trouble | null;
    /** The loops and blocks at fault, in the current step or in what the open form would do. */
    marked: Key[];
  };
}

export type EditorMessage =
  | { do: "pick"; keys: Key[] }
  | { do: "move"; stamp: Stamp; key: Key; onto: Key }
  | { do: "try"; stamp: Stamp; picked: Key[]; primitive: string; values: FormValues | null }
  | { do: "apply"; stamp: Stamp; picked: Key[]; primitive: string; values: FormValues; finish: boolean }
  | { do: "fix"; stamp: Stamp; title: string }
  | { do: "repair"; stamp: Stamp; title: string; of: "form" | "step" };

/** A line of the search. `needs` says why it has no form just now, or is empty. */
export interface Entry {
  name: string;
  title: string;
  summary: string;
  keywords: string;
  needs: string;
}

/** Why a form would be refused whatever is chosen, and why each refused option of the drop-down `field` would be. */
export interface FormVerdict {
  reason: string;
  field: string | null;
  options: Record<string, string>;
}

/** What the open form would do. If it was `asked` with no values, `values` are the defaults that suit the target. */
export interface Outlook {
  primitive: string;
  asked: FormValues | null;
  values: FormValues;
  /** Why it would be refused. */
  reason: string;
  /** The further steps without which the kernel would stop running. */
  finish: string;
  needs: string;
  danger: Trouble | null;
}

/** Why the target cannot run a schedule. `repairs` is null while they are being looked for. */
export interface Trouble {
  reason: string;
  repairs: string[] | null;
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
